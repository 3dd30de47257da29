//! What is wrong with an environment, each with its fix.

use rlsmith_base::{Role, text};
use rlsmith_env::{Slot, Space, Spaces};
use rlsmith_policy::internal::{ActionMap, Encoder, Input};

use crate::jobs::{Excess, Probed};
use crate::spec::EnvSpec;

pub(super) fn problems_of(probed: &Probed, env: &EnvSpec) -> Vec<String> {
    let Spaces { observation, action, .. } = &probed.spaces;
    let mut problems = probed.facts.notes.clone();
    for (path, leaf) in observation.leaves("observation") {
        if let Space::Unsupported { name, .. } = leaf {
            problems
                .push(format!("{path} is a {name} space and is left out; if the policy needs it, give it as numbers"));
        }
    }
    let slots = observation.slots();
    let encoder = Encoder::new(observation, 1);
    let is_too_wide = |(slot, input): (&Slot, &Input)| matches!(slot, Slot::Choice { .. }) && *input == Input::Number;
    if let Some(index) = slots.iter().zip(encoder.inputs()).position(is_too_wide) {
        let name = observation.slot_name("observation", index);
        problems.push(format!(
            "{name} has too many values for one input each, and is read as a number; split it into its parts"
        ));
    }
    if let Some((index, value)) = probed.out_of_bounds {
        let name = observation.slot_name("observation", index);
        let handling = if matches!(encoder.inputs()[index], Input::OneHot { .. }) {
            "All such values look alike to the policy"
        } else {
            "It is used as it is"
        };
        let nearest = match slots[index] {
            Slot::Number { low, high, .. } => value.clamp(low, high),
            _ => value.round(),
        };
        let [value, _] = text::scores([value, nearest]);
        problems
            .push(format!("{name} was {value}, outside its space. {handling}; widen the space if the value is right"));
    }
    problems.extend(probed.full_list.filter(|_| !probed.facts.sets_max_items).map(|slot| {
        let name = observation.slot_name("observation", slot);
        format!(
            "{} filled all its places, and the policy sees no items beyond them; give the environment an attribute \
             `max_items`, with the most that a list can hold",
            name.rsplit_once('[').map_or(name.as_str(), |(list, _)| list)
        )
    }));
    if let Some(real) = ActionMap::new(action, true).reals.iter().find(|real| !real.spans_bounds) {
        let name = action.slot_name("action", real.slot);
        problems.push(format!(
            "{name} has no usable bounds, so only ppo applies and it explores near {}; \
             declare the range that makes sense",
            real.centre
        ));
    }
    if !probed.repeatable {
        problems.push(
            "the same seed and actions gave different episodes, so scores are noisier and runs will \
             not repeat; draw random numbers from `self.np_random` after `super().reset(seed=seed)`"
                .into(),
        );
    }
    if !probed.observations_vary && probed.steps > 100 {
        problems.push("the observation never changed in random play; check that it reflects the state".into());
    }
    if probed.reward_range == (0.0, 0.0) {
        problems.push("random play earned no reward at all; if nothing is learned, add a reward for progress".into());
    }
    if probed.ignores_seeds {
        problems.push(
            "other seeds gave the same start and first steps, so a score says nothing of other starts; if they should \
             differ, pass `seed` on to `super().reset` and draw from `self.np_random`"
                .into(),
        );
    }
    if let Some(count) =
        probed.distinct_episodes.filter(|_| env.args_for(Role::Test) == env.args && !env.task.has_variations())
    {
        problems.push(format!(
            "there are only {}, so the test replays those of training; hold some out with --test-arg",
            text::counted(count, "distinct episode")
        ));
    }
    problems.extend(probed.excess.map(|excess| {
        match excess {
            Excess::Clipped { slot, useful } => format!(
                "{} has no more effect beyond about {} from the middle of its range, so most of that range is wasted; \
             declare the range that is of use",
                action.slot_name("action", slot),
                text::score(useful)
            ),
            Excess::Ruinous => {
                "the action range may be far wider than is of use: random play fares much better within a \
            hundredth of it than within a tenth; declare the range that makes sense"
                    .into()
            }
        }
    }));
    problems.extend(env.task.unseen_info(&probed.facts.info_keys));
    problems
}
