//! A simulator with rlsmith's C interface.

mod abi;
mod calls;
mod describe;

use std::ffi::c_void;
use std::path::Path;

use rlsmith_env::EnvError;

use self::calls::LibraryBatch;
use crate::{Description, Instances, Simulator};

#[derive(Clone, Copy)]
struct Functions {
    open: abi::Open,
    reset: abi::Reset,
    step: abi::Step,
    close: abi::Close,
}

pub(crate) struct Library {
    functions: Functions,
    description: Description,
}

/// Never unloads it: threads and exit handlers that it has started would be left without their code.
pub(crate) fn load_for_good(file: &Path) -> Result<&'static libloading::Library, String> {
    // A bare name would be looked for among the system's libraries.
    let file = std::path::absolute(file).map_err(|error| error.to_string())?;
    // SAFETY: running this file's code is what the user has asked for.
    match unsafe { open(&file) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)),
    }
}

/// A symbol that it lacks is then an error here, and no crash later.
#[cfg(unix)]
unsafe fn open(file: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: the caller's.
    unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL).map(Into::into) }
}

/// The libraries that it needs are also looked for beside it.
#[cfg(windows)]
unsafe fn open(file: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
    // SAFETY: the caller's.
    unsafe { Library::load_with_flags(file, LOAD_WITH_ALTERED_SEARCH_PATH).map(Into::into) }
}

/// # Safety
/// `F` must be the type of a pointer to the function at `address`.
pub(crate) unsafe fn function_at<F: Copy>(address: *const c_void) -> F {
    const { assert!(size_of::<F>() == size_of::<*const c_void>()) };
    // SAFETY: the caller's, and the sizes agree.
    unsafe { std::mem::transmute_copy(&address) }
}

pub(crate) fn address_in(library: &libloading::Library, name: &str) -> Option<*const c_void> {
    // SAFETY: any symbol may be read as a bare address.
    unsafe { library.get::<*const c_void>(name.as_bytes()) }.ok().map(|symbol| *symbol).filter(|own| !own.is_null())
}

impl Library {
    pub(crate) fn load(file: &Path) -> Result<Self, EnvError> {
        let library = load_for_good(file).map_err(|problem| {
            EnvError::new(format!(
                "{} cannot be loaded ({problem}); build it as a shared library for this machine, with all that it \
                 links to",
                file.display()
            ))
        })?;
        // SAFETY: a library with these names says that it keeps to the header, and it is never unloaded.
        unsafe { Self::of(library) }.map_err(|problem| EnvError::new(format!("{}: {problem}", file.display())))
    }

    /// # Safety
    /// Its functions must keep to the header.
    unsafe fn of(library: &'static libloading::Library) -> Result<Self, EnvError> {
        let needed = |name: &str| {
            address_in(library, name).ok_or_else(|| {
                EnvError::new(format!(
                    "it has no function `{name}`; include rlsmith_env.h, which `rlsmith header` prints, and define \
                     all six of its functions"
                ))
            })
        };
        // SAFETY: the caller's. The version is asked first, since every other type may differ with it.
        unsafe {
            let version = function_at::<abi::Version>(needed("rlsmith_version")?)();
            if version != abi::VERSION {
                return Err(EnvError::new(format!(
                    "it was built for version {version} of the C interface, and this rlsmith has version {}; build \
                     it with the header that `rlsmith header` prints, and return RLSMITH_ENV_VERSION",
                    abi::VERSION
                )));
            }
            let describe = function_at::<abi::Describe>(needed("rlsmith_describe")?);
            let functions = Functions {
                open: function_at(needed("rlsmith_open")?),
                reset: function_at(needed("rlsmith_reset")?),
                step: function_at(needed("rlsmith_step")?),
                close: function_at(needed("rlsmith_close")?),
            };
            Ok(Self { functions, description: describe::read(describe())? })
        }
    }
}

impl Simulator for Library {
    fn description(&self) -> &Description {
        &self.description
    }

    fn open(&self, count: usize) -> Result<Box<dyn Instances>, EnvError> {
        Ok(Box::new(LibraryBatch::open(self.functions, &self.description, count)?))
    }
}
