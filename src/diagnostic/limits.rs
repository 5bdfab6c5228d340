//! Bounds on input, far above any real project, so that bad input fails fast and small.

/// Bytes in one state, values or template file.
pub const FILE_SIZE: usize = 64 << 20;
/// Levels of lists and maps in one value.
pub const NESTING: usize = 200;
/// Nodes in one YAML file, with its aliases expanded.
pub const YAML_NODES: usize = 5_000_000;
/// Templates that call templates, through `template`, `include` or `tpl`.
pub const TEMPLATE_DEPTH: usize = 1000;
/// Bytes that one template, or one function in it, produces.
pub const TEMPLATE_OUTPUT: usize = 64 << 20;
/// State files that name state files under `helmfiles`.
pub const FILE_DEPTH: usize = 64;
/// The stack of every thread that evaluates files. The limits above keep recursion within it.
pub const STACK_SIZE: usize = 64 << 20;
