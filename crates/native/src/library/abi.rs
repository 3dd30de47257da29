//! include/rlsmith_env.h, in Rust.

use std::ffi::{c_char, c_void};

pub const VERSION: u32 = 1;
pub const OK: i32 = 1;
pub const FAILED: i32 = 2;
pub const REFUSED: i32 = 3;
pub const MASKED: u32 = 1;
pub const ONE_INSTANCE: u32 = 2;
pub const MESSAGE_SIZE: usize = 512;

#[repr(C)]
pub struct Slot {
    pub low: f64,
    pub high: f64,
    pub choices: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Argument {
    pub name: *const c_char,
    pub number: f64,
    pub text: *const c_char,
}

#[repr(C)]
pub struct Description {
    pub observation: *const Slot,
    pub action: *const Slot,
    pub info: *const *const c_char,
    pub arguments: *const Argument,
    pub observation_len: u32,
    pub action_len: u32,
    pub info_len: u32,
    pub arguments_len: u32,
    pub max_episode_steps: u32,
    pub flags: u32,
}

#[repr(C)]
pub struct Start {
    pub seed: u64,
    pub arguments: *const Argument,
    pub observation: *const f64,
}

#[repr(C)]
pub struct Frame {
    pub observations: *mut f64,
    pub rewards: *mut f64,
    pub infos: *mut f64,
    pub masks: *mut u8,
    pub terminated: *mut u8,
    pub truncated: *mut u8,
    pub failed: *mut u8,
    pub message: *mut u8,
}

pub type Version = unsafe extern "C" fn() -> u32;
pub type Describe = unsafe extern "C" fn() -> *const Description;
pub type Open = unsafe extern "C" fn(u32) -> *mut c_void;
pub type Reset = unsafe extern "C" fn(*mut c_void, u32, *const Start, *mut Frame) -> i32;
pub type Step = unsafe extern "C" fn(*mut c_void, *const f64, *mut Frame) -> i32;
pub type Close = unsafe extern "C" fn(*mut c_void);
