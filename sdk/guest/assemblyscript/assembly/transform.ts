// The exports of a transform.
export { postern_abi_1, postern_alloc, postern_configure, postern_transform } from "./host";
