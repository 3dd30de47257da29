//! The functions of FMI 2 and 3, behind one face.

use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::rc::Rc;

use rlsmith_env::EnvError;

use super::archive::binary_in;
use super::model::{Model, Type};
use crate::library::{address_in, function_at, load_for_good};

const MESSAGE_SIZE: usize = 512;
const DISCARD: c_int = 2;
const FATAL: c_int = 4;
/// Values of FMI 2's enumerations.
const CO_SIMULATION: c_int = 1;
const TERMINATED: c_int = 3;

type Address = *const c_void;
type Handle = *mut c_void;
type Text = *const c_char;

unsafe extern "C" {
    fn rlsmith_fmi2_log(message: *mut c_char, instance: Text, status: c_int, category: Text, format: Text, ...);
    fn calloc(count: usize, size: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

/// As logger.c does for FMI 2.
unsafe extern "C" fn fmi3_log(message: *mut c_char, status: c_int, category: Text, text: Text) {
    if !text.is_null() {
        // SAFETY: the FMU hands back the instance's buffer, and a C string.
        unsafe { rlsmith_fmi2_log(message, category, status, category, c"%s".as_ptr(), text) }
    }
}

/// Calls the function at an address, with the types that the standard gives it.
macro_rules! call {
    ($address:expr, fn($($value:expr => $kind:ty),*) -> $result:ty) => {
        // SAFETY: the address is that of the standard's function, the handle is alive, and every pointer is to as many
        // values as the call says.
        unsafe { function_at::<unsafe extern "C" fn($($kind),*) -> $result>($address)($($value),*) }
    };
}

pub(super) struct Api {
    version: u8,
    token: CString,
    resources: CString,
    instantiate: Address,
    free_instance: Address,
    enter: Address,
    exit: Address,
    do_step: Address,
    /// These may be null.
    set_up: Address,
    reset: Address,
    terminate: Address,
    boolean_status: Address,
    /// The getter and the setter of each of `Type::ALL`.
    access: [[Address; 2]; Type::ALL.len()],
}

fn file_uri(folder: &Path) -> String {
    let path = folder.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    let escaped = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-_.~:".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("file:///{}", path.trim_start_matches('/').bytes().map(escaped).collect::<String>())
}

impl Api {
    pub fn load(folder: &Path, model: &Model) -> Result<Self, EnvError> {
        let library = load_for_good(&binary_in(folder, model)).map_err(|problem| {
            let remedy = if problem.contains(": Py") || problem.contains(": _Py") {
                "it was made from Python, so run it with the Python package's `rlsmith` command"
            } else {
                "install the libraries of the tool that made it, or export it with them"
            };
            EnvError::new(format!("the FMU's binary cannot be loaded ({problem}); {remedy}"))
        })?;
        let version = model.version;
        let optional = |name: &str| address_in(library, &format!("fmi{version}{name}")).unwrap_or_default();
        let needed = |name: &str| match optional(name) {
            address if address.is_null() => {
                Err(EnvError::new(format!("the FMU's binary has no function `fmi{version}{name}`; export it again")))
            }
            address => Ok(address),
        };
        let resources = folder.join("resources");
        let resources = if version == 2 {
            file_uri(&resources)
        } else {
            format!("{}{}", resources.display(), std::path::MAIN_SEPARATOR)
        };
        Ok(Self {
            version,
            token: CString::new(model.token.as_str()).unwrap_or_default(),
            resources: CString::new(resources).unwrap_or_default(),
            instantiate: needed(if version == 2 { "Instantiate" } else { "InstantiateCoSimulation" })?,
            free_instance: needed("FreeInstance")?,
            enter: needed("EnterInitializationMode")?,
            exit: needed("ExitInitializationMode")?,
            do_step: needed("DoStep")?,
            set_up: if version == 2 { needed("SetupExperiment")? } else { Address::default() },
            reset: optional("Reset"),
            terminate: optional("Terminate"),
            boolean_status: optional("GetBooleanStatus"),
            access: Type::ALL.map(|kind| ["Get", "Set"].map(|verb| optional(&format!("{verb}{}", kind.name(version))))),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Fresh,
    Used,
    Stepping,
    Failed,
    /// The standard allows no further call.
    Lost,
}

/// What the FMU keeps pointers to.
struct Pinned {
    message: UnsafeCell<[u8; MESSAGE_SIZE]>,
    /// FMI 2's struct of callbacks.
    callbacks: UnsafeCell<[Address; 5]>,
}

pub(super) struct Component {
    api: Rc<Api>,
    handle: Handle,
    state: State,
    pinned: Rc<Pinned>,
}

impl Component {
    pub fn new(api: &Rc<Api>) -> Result<Self, EnvError> {
        let pinned = Rc::new(Pinned { message: [0; MESSAGE_SIZE].into(), callbacks: Default::default() });
        let mut component = Self { api: api.clone(), handle: null_mut(), state: State::Lost, pinned };
        component.instantiate()?;
        Ok(component)
    }

    fn instantiate(&mut self) -> Result<(), EnvError> {
        let (name, token, resources) = (c"rlsmith".as_ptr(), self.api.token.as_ptr(), self.api.resources.as_ptr());
        let (message, none) = (self.pinned.message.get() as Address, Address::default());
        self.handle = if self.api.version == 2 {
            let callbacks = self.pinned.callbacks.get();
            // SAFETY: no instance is alive that could read it.
            unsafe { *callbacks = [rlsmith_fmi2_log as Address, calloc as Address, free as Address, none, message] };
            call!(self.api.instantiate, fn(name => Text, CO_SIMULATION => c_int, token => Text, resources => Text,
                callbacks as Address => Address, 0 => c_int, 0 => c_int) -> Handle)
        } else {
            // No window, no logging, no event mode, no early return and no intermediate updates.
            call!(self.api.instantiate, fn(name => Text, token => Text, resources => Text, false => bool, false => bool,
                false => bool, false => bool, none => Address, 0 => usize, message => Address,
                fmi3_log as Address => Address, none => Address) -> Handle)
        };
        if self.handle.is_null() {
            return Err(self.failure("Instantiate"));
        }
        self.state = State::Fresh;
        Ok(())
    }

    fn take_message(&mut self) -> String {
        // SAFETY: the FMU writes to it only during a call.
        let message = std::mem::replace(unsafe { &mut *self.pinned.message.get() }, [0; MESSAGE_SIZE]);
        CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().trim().into()
    }

    #[cold]
    fn failure(&mut self, function: &str) -> EnvError {
        let reason = Some(self.take_message()).filter(|own| !own.is_empty());
        let reason = reason.map_or(", with no message".into(), |reason| format!(": {reason}"));
        EnvError::new(format!("the FMU's fmi{}{function} failed{reason}", self.api.version))
    }

    #[inline]
    fn settle(&mut self, function: &str, status: c_int) -> Result<(), EnvError> {
        if (0..DISCARD).contains(&status) {
            return Ok(());
        }
        self.state = if status == FATAL { State::Lost } else { State::Failed };
        Err(self.failure(function))
    }

    fn release(&mut self) {
        if self.state == State::Stepping && !self.api.terminate.is_null() {
            call!(self.api.terminate, fn(self.handle => Handle) -> c_int);
        }
        if std::mem::replace(&mut self.state, State::Lost) != State::Lost {
            call!(self.api.free_instance, fn(self.handle => Handle) -> ());
        }
    }

    /// Leaves it ready for start values. Not every FMU can be reset, and then a new instance takes its place.
    pub fn rewind(&mut self) -> Result<(), EnvError> {
        if matches!(self.state, State::Used | State::Stepping) && !self.api.reset.is_null() {
            let status = call!(self.api.reset, fn(self.handle => Handle) -> c_int);
            self.state = State::Fresh;
            _ = self.settle("Reset", status);
        }
        if self.state != State::Fresh {
            self.release();
            self.take_message();
            self.instantiate()?;
        }
        self.state = State::Used;
        Ok(())
    }

    pub fn enter_initialization(&mut self, time: f64) -> Result<(), EnvError> {
        let status = if self.api.version == 2 {
            let status = call!(self.api.set_up, fn(self.handle => Handle, 0 => c_int, 0.0 => f64, time => f64, 0 => c_int, 0.0 => f64) -> c_int);
            self.settle("SetupExperiment", status)?;
            call!(self.api.enter, fn(self.handle => Handle) -> c_int)
        } else {
            call!(self.api.enter, fn(self.handle => Handle, false => bool, 0.0 => f64, time => f64, false => bool, 0.0 => f64) -> c_int)
        };
        self.settle("EnterInitializationMode", status)
    }

    pub fn exit_initialization(&mut self) -> Result<(), EnvError> {
        let status = call!(self.api.exit, fn(self.handle => Handle) -> c_int);
        self.state = State::Stepping;
        self.settle("ExitInitializationMode", status)
    }

    pub fn can_step(&self) -> bool {
        self.state == State::Stepping
    }

    /// Says whether the model has ended the simulation.
    #[inline]
    pub fn step(&mut self, time: f64, size: f64) -> Result<bool, EnvError> {
        let (status, has_ended) = if self.api.version == 2 {
            let status =
                call!(self.api.do_step, fn(self.handle => Handle, time => f64, size => f64, 1 => c_int) -> c_int);
            let mut has_ended = 0;
            if status == DISCARD && !self.api.boolean_status.is_null() {
                call!(self.api.boolean_status, fn(self.handle => Handle, TERMINATED => c_int, &mut has_ended => *mut c_int) -> c_int);
            }
            (status, has_ended != 0)
        } else {
            let (mut event, mut has_ended, mut is_early, mut reached) = (0, 0, 0, 0.0);
            let status = call!(self.api.do_step, fn(self.handle => Handle, time => f64, size => f64, true => bool,
                &mut event => *mut u8, &mut has_ended => *mut u8, &mut is_early => *mut u8, &mut reached => *mut f64) -> c_int);
            (status, has_ended != 0)
        };
        self.settle("DoStep", if has_ended && status == DISCARD { 0 } else { status }).map(|()| has_ended)
    }

    /// `T` must be the type's own in this version, and `values` as long as all that the references stand for.
    #[inline]
    fn transfer<T>(&mut self, kind: Type, sets: bool, references: &[u32], values: &mut [T]) -> Result<(), EnvError> {
        let address = self.api.access[kind as usize][usize::from(sets)];
        let (handle, first, count, len) = (self.handle, references.as_ptr(), references.len(), values.len());
        let status = match self.api.version {
            _ if address.is_null() => DISCARD,
            2 => {
                call!(address, fn(handle => Handle, first => *const u32, count => usize, values.as_mut_ptr() => *mut T) -> c_int)
            }
            _ => {
                call!(address, fn(handle => Handle, first => *const u32, count => usize, values.as_mut_ptr() => *mut T, len => usize) -> c_int)
            }
        };
        if status == 0 {
            return Ok(());
        }
        self.settle(&format!("{}{}", if sets { "Set" } else { "Get" }, kind.name(self.api.version)), status)
    }

    /// Sets the variables from `values`, or reads them into it.
    #[inline]
    pub fn exchange(&mut self, kind: Type, sets: bool, references: &[u32], values: &mut [f64]) -> Result<(), EnvError> {
        macro_rules! through {
            ($own:ty, $convert:expr) => {{
                let mut own: Vec<$own> = values.iter().map(|&value| $convert(value) as $own).collect();
                self.transfer(kind, sets, references, &mut own)?;
                values.iter_mut().zip(own).filter(|_| !sets).for_each(|(value, own)| *value = own as f64);
                Ok(())
            }};
        }
        match kind {
            Type::Float64 => self.transfer(kind, sets, references, values),
            Type::Float32 => through!(f32, f64::from),
            Type::Int8 => through!(i8, f64::round),
            Type::UInt8 => through!(u8, f64::round),
            Type::Int16 => through!(i16, f64::round),
            Type::UInt16 => through!(u16, f64::round),
            Type::Int32 => through!(i32, f64::round),
            Type::UInt32 => through!(u32, f64::round),
            Type::Int64 => through!(i64, f64::round),
            Type::UInt64 => through!(u64, f64::round),
            Type::Boolean if self.api.version == 2 => through!(c_int, |value: f64| value.abs() >= 0.5),
            Type::Boolean => through!(u8, |value: f64| value.abs() >= 0.5),
            Type::String => Err(EnvError::new("text is no number")),
        }
    }

    pub fn set_text(&mut self, reference: u32, text: &str) -> Result<(), EnvError> {
        let text = CString::new(text).unwrap_or_default();
        self.transfer(Type::String, true, &[reference], &mut [text.as_ptr()])
    }
}

impl Drop for Component {
    fn drop(&mut self) {
        self.release();
    }
}
