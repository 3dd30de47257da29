//! How settings are declared. Names are Stable-Baselines3's where it has one.
//!
//! Each algorithm lists its settings in its own file, with `settings!`. Those that several have are described once, in
//! `shared`. Those of `groups` are the same in every algorithm that takes the group.

pub(crate) mod groups;
mod kind;
pub(crate) mod shared;

use rlsmith_env::Spaces;
use rlsmith_policy::internal::ActionMap;

pub use self::kind::{Entropy, Kind, Schedule};
pub use self::shared::Settings;

/// A setting as one algorithm has it.
#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    /// Whether it may change while a learner trains.
    pub live: bool,
    pub kind: Kind,
    /// As JSON.
    pub default: &'static str,
    pub search: Range,
    pub(crate) condition: Option<fn(&Spaces) -> bool>,
}

impl Setting {
    /// Whether it changes anything in these spaces.
    pub fn matters(&self, spaces: &Spaces) -> bool {
        self.condition.is_none_or(|holds| holds(spaces))
    }
}

/// Where a search looks by default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Range {
    Fixed,
    Linear(f64, f64),
    Log(f64, f64),
    /// Logarithmic in one minus the value, for discounts.
    NearOne(f64, f64),
    /// A JSON list whose neighbours behave alike.
    Ordered(&'static str),
    Unordered(&'static str),
}

/// What is the same about a setting in every algorithm that has it.
pub(crate) struct Description {
    pub help: &'static str,
    pub live: bool,
}

pub(crate) const MILLION: i64 = 1_000_000;

pub(crate) fn has_reals(spaces: &Spaces) -> bool {
    !ActionMap::new(&spaces.action, true).reals.is_empty()
}

/// Declares an algorithm's settings as `SETTINGS`, and a struct with a field for each that is its alone.
///
/// ```text
/// struct PpoSettings;
/// gamma = KIND, "DEFAULT", RANGE;                  // One of `shared`.
/// use_sde = KIND, "DEFAULT", RANGE, if has_reals;  // It matters only in some spaces.
/// /// The help.
/// n_epochs: live usize = KIND, "DEFAULT", RANGE;   // The algorithm's own.
/// ```
///
/// A `live` setting may change between segments of training. A `built` one shapes the learner's state.
/// Searches draw values in the order of the list, so reordering it changes what a seed gives.
macro_rules! settings {
    (struct $own:ident; $(
        $(#[doc = $help:literal])*
        $name:ident $(: $when:ident $ty:ty)? = $kind:expr, $default:literal, $search:expr $(, if $condition:path)?;
    )*) => {
        #[derive(Clone, Default, serde::Deserialize)]
        #[serde(default)]
        struct $own { $($($name: $ty,)?)* }

        static SETTINGS: &[$crate::settings::Setting] = settings!(@list $(
            $(#[doc = $help])* $name $(: $when)? = $kind, $default, $search $(, if $condition)?;
        )*);
    };
    (@list $(
        $(#[doc = $help:literal])*
        $name:ident $(: $when:ident)? = $kind:expr, $default:literal, $search:expr $(, if $condition:path)?;
    )*) => {
        {
            use $crate::settings::{Kind::*, Range::*, shared::*, *};
            &[$({
                let Description { help, live } = settings!(@describe $name $($when)? $($help)*);
                let condition = settings!(@condition $($condition)?);
                let name = stringify!($name);
                Setting { name, help, live, kind: $kind, default: $default, search: $search, condition }
            }),*]
        }
    };
    (@describe $name:ident) => { descriptions::$name };
    (@describe $name:ident live $($help:literal)+) => {
        $crate::settings::Description { help: concat!($($help),+).trim_ascii(), live: true }
    };
    (@describe $name:ident built $($help:literal)+) => {
        $crate::settings::Description { help: concat!($($help),+).trim_ascii(), live: false }
    };
    (@condition) => { None };
    (@condition $condition:path) => { Some($condition as fn(&_) -> bool) };
}
pub(crate) use settings;
