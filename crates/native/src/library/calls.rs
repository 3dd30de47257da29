//! A library's batch: the buffers that it writes to, and what its status codes mean.

use std::ffi::{CString, c_void};
use std::ops::Range;

use rlsmith_env::{EnvError, Frame};

use super::{Functions, abi};
use crate::description::{Argument, Description};
use crate::instances::{Instances, Start};

pub(super) struct LibraryBatch {
    functions: Functions,
    handle: *mut c_void,
    count: usize,
    /// How many observations, infos, masks and actions there are in all.
    sizes: [usize; 4],
    defaults: Vec<abi::Argument>,
    /// What `defaults` points to.
    _texts: Vec<CString>,
    arguments: Vec<abi::Argument>,
    /// Bytes, since C may store any value where Rust's `bool` allows two: terminated, then truncated, then failed.
    flags: Vec<u8>,
    masks: Vec<u8>,
    message: [u8; abi::MESSAGE_SIZE],
}

fn keep(texts: &mut Vec<CString>, text: &str) -> *const std::ffi::c_char {
    let text = CString::new(text).unwrap_or_default();
    let start = text.as_ptr();
    texts.push(text);
    start
}

fn assign(target: &mut abi::Argument, value: &Argument, texts: &mut Vec<CString>) {
    match value {
        Argument::Number(number) => target.number = *number,
        Argument::Text(text) => target.text = keep(texts, text),
    }
}

impl LibraryBatch {
    pub fn open(functions: Functions, description: &Description, count: usize) -> Result<Self, EnvError> {
        // SAFETY: the library keeps to the header.
        let handle = unsafe { (functions.open)(count as u32) };
        if handle.is_null() {
            return Err(EnvError::new(format!(
                "rlsmith_open returned NULL for {count} instances; if a process can hold only one, set the flag \
                 RLSMITH_ONE_INSTANCE"
            )));
        }
        let mut texts = Vec::new();
        let default = |(name, value): &(String, Argument)| {
            let mut own = abi::Argument { name: keep(&mut texts, name), number: 0.0, text: std::ptr::null() };
            assign(&mut own, value, &mut texts);
            own
        };
        let defaults: Vec<_> = description.arguments.iter().map(default).collect();
        let spaces = &description.spaces;
        let sizes =
            [spaces.observation.flat_len(), description.info.len(), spaces.mask_len(), spaces.action.flat_len()];
        let choices: u64 = spaces.action.choice_counts().iter().sum();
        Ok(Self {
            functions,
            handle,
            count,
            sizes: sizes.map(|size| size * count),
            arguments: defaults.clone(),
            defaults,
            _texts: texts,
            flags: vec![0; 3 * count],
            // Also without the flag, so that a library which forgot it writes to no other memory.
            masks: vec![1; count * choices as usize],
            message: [0; abi::MESSAGE_SIZE],
        })
    }

    #[inline]
    fn lend(&mut self, frame: &mut Frame) -> abi::Frame {
        let sizes = [frame.observations.len(), frame.infos.len(), frame.masks.len()];
        assert!(sizes == self.sizes[..3] && frame.rewards.len() == self.count, "the frame is another batch's");
        self.flags.fill(0);
        self.message[0] = 0;
        let flags = self.flags.as_mut_ptr();
        abi::Frame {
            observations: frame.observations.as_mut_ptr(),
            rewards: frame.rewards.as_mut_ptr(),
            infos: frame.infos.as_mut_ptr(),
            masks: self.masks.as_mut_ptr(),
            terminated: flags,
            truncated: flags.wrapping_add(self.count),
            failed: flags.wrapping_add(2 * self.count),
            message: self.message.as_mut_ptr(),
        }
    }

    #[cold]
    fn problem(&self, function: &str, what: &str) -> EnvError {
        let message = self.message.split(|&byte| byte == 0).next().unwrap_or_default();
        let reason = if message.is_empty() {
            ", with no message".into()
        } else {
            format!(": {}", String::from_utf8_lossy(message))
        };
        EnvError::new(format!("{function} {what}{reason}"))
    }

    #[inline]
    fn settle(&self, function: &str, status: i32, instances: Range<usize>, frame: &mut Frame) -> Result<(), EnvError> {
        match status {
            abi::OK | abi::FAILED => {}
            abi::REFUSED => return Err(self.problem(function, "refused")),
            _ => {
                return Err(EnvError::new(format!(
                    "{function} returned {status}, which is no status code; return RLSMITH_OK, which is 1"
                )));
            }
        }
        let mask_len = self.sizes[2] / self.count;
        for instance in instances {
            if status == abi::FAILED || self.flags[2 * self.count + instance] != 0 {
                frame.faults.push((instance, self.problem(function, "failed")));
            }
            let written = &self.masks[instance * mask_len..];
            frame.mask_mut(instance).iter_mut().zip(written).for_each(|(legal, &byte)| *legal = byte != 0);
        }
        Ok(())
    }
}

impl Instances for LibraryBatch {
    fn reset(&mut self, instance: usize, start: &Start, frame: &mut Frame) -> Result<(), EnvError> {
        let wished = start.observation.as_deref().filter(|own| own.len() * self.count == self.sizes[0]);
        assert!(instance < self.count, "there is no such instance");
        let mut texts = Vec::new();
        self.arguments.copy_from_slice(&self.defaults);
        for (place, value) in &start.arguments {
            assign(&mut self.arguments[*place], value, &mut texts);
        }
        let start = abi::Start {
            seed: start.seed,
            arguments: self.arguments.as_ptr(),
            observation: wished.map_or(std::ptr::null(), <[f64]>::as_ptr),
        };
        let mut lent = self.lend(frame);
        // SAFETY: the handle is open, and every buffer has the size that the description asks for.
        let status = unsafe { (self.functions.reset)(self.handle, instance as u32, &start, &mut lent) };
        self.settle("rlsmith_reset", status, instance..instance + 1, frame)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        assert!(actions.len() == self.sizes[3], "the actions are another batch's");
        let mut lent = self.lend(frame);
        // SAFETY: as for the reset.
        let status = unsafe { (self.functions.step)(self.handle, actions.as_ptr(), &mut lent) };
        for instance in 0..self.count {
            frame.terminated[instance] = self.flags[instance] != 0;
            frame.truncated[instance] = self.flags[self.count + instance] != 0;
        }
        self.settle("rlsmith_step", status, 0..self.count, frame)
    }
}

impl Drop for LibraryBatch {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.functions.close)(self.handle) }
    }
}
