// A plugin calls onFilter, onTransform or both, and re-exports "./filter", "./transform" or both. Throwing is a failure.
export { Level, log, onConfigure, onFilter, onTransform } from "./host";
export { Json, JsonKind, Member, utf8 } from "./json";
export { Message } from "./message";
