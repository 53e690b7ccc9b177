//! The crate's one error type.

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data or a parameter cannot be used; the message says which.
    #[error("{0}")]
    Invalid(String),
    /// The bytes are not a model that this version can read.
    #[error("cannot load the model: {0}")]
    Format(String),
    /// [`Progress::cancel`](crate::Progress::cancel) was called.
    #[error("cancelled")]
    Cancelled,
    /// The job needs about this many more bytes than the system will give.
    #[error("not enough memory: this needs about {} MB more", .0 >> 20)]
    Memory(usize),
    /// The operating system refused to start the threads.
    #[error("cannot start threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

/// The result of any fallible call.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
