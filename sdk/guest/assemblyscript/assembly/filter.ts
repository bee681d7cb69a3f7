// The exports of a filter.
export { postern_abi_1, postern_alloc, postern_configure, postern_filter } from "./host";
