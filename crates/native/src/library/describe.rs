//! Reads a library's description, and refuses one that makes no sense.

use std::ffi::{CStr, c_char};

use rlsmith_env::{EnvError, Spaces};

use super::abi;
use crate::description::{Argument, Description, Range, space_of};

const MAX_SLOTS: u32 = 250_000;
const MAX_NAMES: u32 = 1024;

/// # Safety
/// `start` must be null, or point to `len` entries if that is at most `most`.
unsafe fn entries<'a, T>(field: &str, start: *const T, len: u32, most: u32) -> Result<&'a [T], EnvError> {
    if len > most {
        Err(EnvError::new(format!("its description's `{field}_len` is {len}; give at most {most}")))
    } else if len == 0 {
        Ok(&[])
    } else if start.is_null() {
        Err(EnvError::new(format!("its description's `{field}` is NULL; point it to {len} entries")))
    } else {
        // SAFETY: the caller's.
        Ok(unsafe { std::slice::from_raw_parts(start, len as usize) })
    }
}

/// # Safety
/// It must be null or a C string.
unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller's.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

fn ranges(field: &str, slots: &[abi::Slot]) -> Result<Vec<Range>, EnvError> {
    if slots.is_empty() {
        return Err(EnvError::new(format!("its description's `{field}_len` is 0; give at least one slot")));
    }
    let range = |(index, &abi::Slot { low, high, choices }): (usize, &abi::Slot)| match choices {
        0 if low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY && (low, high) != (0.0, 0.0) => {
            Ok(Range { low, high, choices: 0 })
        }
        0 => Err(EnvError::new(format!(
            "{field}[{index}] has the bounds {low} and {high}; give `low` below `high`, which may be -INFINITY and \
             INFINITY, or a number of `choices`"
        ))),
        _ => Ok(Range { low: 0.0, high: 0.0, choices: choices.into() }),
    };
    slots.iter().enumerate().map(range).collect()
}

fn names(field: &str, given: Vec<Option<String>>) -> Result<Vec<String>, EnvError> {
    let mut names = Vec::new();
    for (index, name) in given.into_iter().enumerate() {
        match name.filter(|name| !name.is_empty() && !names.contains(name)) {
            Some(name) => names.push(name),
            None => return Err(EnvError::new(format!("{field}[{index}] has no name of its own; give it one"))),
        }
    }
    Ok(names)
}

/// # Safety
/// It must be null, or keep to the header.
pub(super) unsafe fn read(raw: *const abi::Description) -> Result<Description, EnvError> {
    // SAFETY: the caller's, for the description and for all that it points to.
    unsafe {
        let raw = raw.as_ref().ok_or_else(|| EnvError::new("rlsmith_describe returned NULL; return a description"))?;
        let observation = entries("observation", raw.observation, raw.observation_len, MAX_SLOTS)?;
        let action = entries("action", raw.action, raw.action_len, MAX_SLOTS)?;
        let info = entries("info", raw.info, raw.info_len, MAX_NAMES)?;
        let arguments = entries("arguments", raw.arguments, raw.arguments_len, MAX_NAMES)?;
        let spaces = Spaces {
            masked: raw.flags & abi::MASKED != 0,
            ..Spaces::new(space_of(&ranges("observation", observation)?), space_of(&ranges("action", action)?))
        };
        spaces.validate()?;
        if spaces.masked && action.iter().all(|slot| slot.choices == 0) {
            return Err(EnvError::new("it has the flag RLSMITH_MASKED and no action with choices; leave the flag out"));
        }
        let defaults = arguments.iter().map(|own| text(own.text).map_or(Argument::Number(own.number), Argument::Text));
        let argument_names = names("arguments", arguments.iter().map(|own| text(own.name)).collect())?;
        Ok(Description {
            spaces,
            info: names("info", info.iter().map(|&name| text(name)).collect())?,
            arguments: argument_names.into_iter().zip(defaults).collect(),
            step_limit: (raw.max_episode_steps > 0).then_some(raw.max_episode_steps.into()),
            is_solitary: raw.flags & abi::ONE_INSTANCE != 0,
        })
    }
}
