//! The terms that the meta-policy composes, scaled by what random play saw so that their strengths mean the same
//! in any environment.

use rlsmith_env::Slot;
use rlsmith_search::statistics::mean;
use rlsmith_search::{Composer, Term};

use super::critic::{Critic, Survey};

const STRENGTHS: [f64; 3] = [0.1, 0.3, 1.0];
/// Each is a name and a starting logit, and comes with either sign. The last two pay on every step, which invites farming.
const FORMS: [(&str, f64); 6] =
    [("toward", 0.5), ("toward_size", 0.0), ("gain", 1.0), ("gain_size", 0.5), ("level", -0.5), ("size", -0.5)];
/// A measure that the task's author chose to report is likelier to matter than one number of the observation.
const INFO_LEANING: f64 = 1.5;

pub(super) struct Primitives {
    /// All of them, so that a stored choice means the same whatever a later recording sees.
    quantities: Vec<Survey>,
    usable: Vec<bool>,
    /// What a whole episode of the environment's own reward amounts to, and how long one is.
    episode_worth: f64,
    episode_steps: f64,
}

fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

impl Primitives {
    pub fn new(critic: &Critic) -> Result<Self, String> {
        let slots = critic.spaces.observation.slots();
        let is_usable = |(index, survey): (usize, &Survey)| {
            survey.deviation > 1e-9 * survey.mean.abs()
                && survey.deviation.is_normal()
                && !matches!(slots.get(index), Some(Slot::Choice { count: 3.., .. }))
        };
        let quantities = critic.survey();
        let usable: Vec<bool> = quantities.iter().enumerate().map(is_usable).collect();
        if !usable.contains(&true) {
            return Err("there is nothing to build a reward from: no number of the observation varied in random \
                 play, other than labels. Name measures of progress under [info] in a task file"
                .into());
        }
        let worths: Vec<f64> =
            critic.traces.iter().map(|trace| trace.rewards.iter().map(|reward| reward.abs()).sum()).collect();
        let lengths: Vec<f64> = critic.traces.iter().map(|trace| trace.rewards.len() as f64).collect();
        // A sparse reward shows nothing of its size in random play, and is then taken to be about 1.
        let earned: Vec<f64> = worths.into_iter().filter(|&worth| worth > 0.0).collect();
        let episode_worth = if earned.is_empty() { 1.0 } else { mean(&earned) };
        Ok(Self { quantities, usable, episode_worth, episode_steps: mean(&lengths) })
    }

    pub fn are_usable(&self, terms: &[Term]) -> bool {
        terms.iter().all(|term| self.usable[term[0]])
    }

    pub fn composer(&self) -> Composer {
        let leaning = |(quantity, &is_usable): (&Survey, &bool)| match is_usable {
            true if quantity.is_info && !quantity.is_flag => INFO_LEANING,
            true => 0.0,
            false => -100.0,
        };
        let leanings = self.quantities.iter().zip(&self.usable).map(leaning).collect();
        let form_leanings = FORMS.iter().flat_map(|form| [form.1; 2]).collect();
        Composer { leanings, form_leanings, strengths: STRENGTHS.len() }
    }

    /// The environment's own reward is always a term.
    pub fn formula(&self, terms: &[Term]) -> String {
        let term = |&[quantity, form, strength]: &Term| {
            let Survey { name, mean, deviation, low, high, .. } = &self.quantities[quantity];
            let shape = form / 2;
            // A quantity that swings about zero keeps that as its centre. Any other's size is its distance from usual.
            let digits = 2 + (mean.abs() / deviation).log10().clamp(0.0, 12.0) as usize;
            let centred = match rounded(*mean, digits) {
                centre if centre == 0.0 || (*low < 0.0 && *high > 0.0 && mean.abs() < *deviation) => name.clone(),
                centre => format!("{name} {} {:?}", if centre > 0.0 { '-' } else { '+' }, centre.abs()),
            };
            let value = if shape % 2 == 1 { format!("abs({centred})") } else { centred };
            let (expression, share) = match shape / 2 {
                0 => (format!("potential({value})"), 0.3),
                1 if shape % 2 == 0 => (format!("({name} - prev({name}))"), 0.3),
                1 => (format!("({value} - prev({value}))"), 0.3),
                _ => (
                    if value == *name || shape % 2 == 1 { value } else { format!("({value})") },
                    0.5 / self.episode_steps,
                ),
            };
            let weight =
                STRENGTHS[strength] * share * self.episode_worth / deviation * if form % 2 == 0 { 1.0 } else { -1.0 };
            let label: String =
                name.chars().filter(|&c| c != ']').map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
            format!("; {label}_{} = {:?} * {expression}", FORMS[shape].0, rounded(weight, 2))
        };
        format!("task = reward{}", terms.iter().map(term).collect::<String>())
    }
}
