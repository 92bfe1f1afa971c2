//! The user's own Python, as the Python package names it.

/// The Python that runs environments whose config names none.
pub struct Interpreter {
    /// The value for `env.python`.
    pub python: String,
    /// The folders that are added to `env.path`.
    pub path: Vec<String>,
}

impl Interpreter {
    /// The one in the variables `SANDLOT_PYTHON` and `SANDLOT_PYTHON_PATH`, which the Python package sets to its own.
    pub(crate) fn from_variables() -> Option<Self> {
        let python = std::env::var("SANDLOT_PYTHON").ok().filter(|python| !python.is_empty())?;
        let listed = std::env::var_os("SANDLOT_PYTHON_PATH").unwrap_or_default();
        let path = std::env::split_paths(&listed).filter_map(|folder| folder.into_os_string().into_string().ok());
        Some(Self { python, path: path.filter(|folder| !folder.is_empty()).collect() })
    }
}
