//! Variables that are read or written together, in one call for each type.

use rlsmith_env::EnvError;

use super::api::Component;
use super::model::{Type, Variable};

#[derive(Clone, Debug)]
struct Group {
    kind: Type,
    references: Vec<u32>,
    /// Where each reference's values begin.
    offsets: Vec<usize>,
    values: Vec<f64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bus {
    groups: Vec<Group>,
}

/// Where a variable's value is on a bus.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tap(usize, usize);

impl Bus {
    /// An array moves whole, so its other elements come along with their start values.
    pub fn add(&mut self, variables: &[Variable], place: usize) -> Tap {
        let Variable { kind, reference, element: (index, len), .. } = variables[place];
        let number = self.groups.iter().position(|own| own.kind == kind).unwrap_or_else(|| {
            self.groups.push(Group { kind, references: Vec::new(), offsets: Vec::new(), values: Vec::new() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[number];
        let end = |known: usize| group.offsets.get(known + 1).copied().unwrap_or(group.values.len());
        let is_same = |&known: &usize| group.references[known] == reference && end(known) - group.offsets[known] == len;
        if let Some(known) = (0..group.references.len()).find(is_same) {
            return Tap(number, group.offsets[known] + index);
        }
        group.references.push(reference);
        group.offsets.push(group.values.len());
        group.values.extend(variables[place - index..][..len].iter().map(|own| own.start.unwrap_or(0.0)));
        Tap(number, group.values.len() - len + index)
    }

    #[inline]
    pub fn value(&mut self, tap: Tap) -> &mut f64 {
        &mut self.groups[tap.0].values[tap.1]
    }

    #[inline]
    pub fn read(&mut self, component: &mut Component) -> Result<(), EnvError> {
        self.groups.iter_mut().try_for_each(|own| component.exchange(own.kind, false, &own.references, &mut own.values))
    }

    #[inline]
    pub fn write(&mut self, component: &mut Component) -> Result<(), EnvError> {
        self.groups.iter_mut().try_for_each(|own| component.exchange(own.kind, true, &own.references, &mut own.values))
    }
}
