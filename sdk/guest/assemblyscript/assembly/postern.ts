// The file's name is the import's module name.
export declare function log(level: i32, pointer: usize, length: i32): void;
