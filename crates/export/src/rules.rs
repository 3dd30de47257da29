//! A policy of experts as text: a Python function over raw observations that people can read, and run.

use rlsmith_policy::internal::{Head, Model, Tree};

use super::{Feature, features};

struct Writer<'a> {
    model: &'a Model,
    tree: &'a Tree,
    features: Vec<Feature>,
    /// For each raw value of the stack.
    names: Vec<String>,
    digits: usize,
}

/// `None` for a network. `names` are those of the observation's entries, if they have any; they must be identifiers.
pub fn rules(model: &Model, names: &[String]) -> Option<String> {
    let Head::Rules { tree } = &model.head else { return None };
    let features = features(model);
    let len = model.encoder.inputs().len();
    let frames = model.encoder.frames();
    let name = |source: usize| {
        let own = names.get(source % len).cloned().unwrap_or(format!("x{}", source % len));
        match frames - 1 - source / len {
            0 => own,
            age => format!("{own}_{age}_ago"),
        }
    };
    // Values that lie far from zero for their spread need more digits, since their terms nearly cancel.
    let offset = features.iter().map(|feature| (feature.centre * feature.scale).abs()).fold(1.0, f64::max);
    let digits = 4 + offset.log10().round().min(12.0) as usize;
    let names = (0..len * frames).map(name).chain(model.encoder.clock.map(|_| "decisions_so_far".into())).collect();
    let writer = Writer { model, tree, features, names, digits };

    let mut text = format!("def act({}):\n", writer.names.join(", "));
    if model.action_repeat > 1 {
        text += &format!("    # Each action is held for {} steps.\n", model.action_repeat);
    }
    for feature in writer.features.iter().filter(|feature| feature.clip < 1e30 && feature.scale > 0.0) {
        let [low, high] = [-1.0, 1.0].map(|side| writer.number(feature.centre + side * feature.clip / feature.scale));
        text += &format!("    {0} = min(max({0}, {low}), {high})\n", writer.names[feature.source]);
    }
    writer.branch(0, 1, &mut text);
    Some(text.trim_end().into())
}

impl Writer<'_> {
    fn number(&self, value: f64) -> String {
        let rounded: f64 = format!("{value:.*e}", self.digits - 1).parse().unwrap_or(value);
        if rounded != 0.0 && !(1e-4..1e15).contains(&rounded.abs()) {
            format!("{rounded:e}")
        } else {
            rounded.to_string()
        }
    }

    fn branch(&self, branch: usize, depth: usize, text: &mut String) {
        let indent = "    ".repeat(depth);
        match self.tree.splits.get(branch) {
            Some(split) if split.below == split.above => self.branch(split.below, depth, text),
            Some(split) => {
                let feature = &self.features[split.input];
                let threshold = f64::from(split.threshold);
                let name = &self.names[feature.source];
                *text += &match feature.lit_by {
                    Some(value) => format!("{indent}if {name} != {value}:\n"),
                    None => {
                        format!("{indent}if {name} <= {}:\n", self.number(feature.centre + threshold / feature.scale))
                    }
                };
                self.branch(split.below, depth + 1, text);
                self.branch(split.above, depth, text);
            }
            None => {
                let expert = branch - self.tree.splits.len();
                let reals = self.model.actions.reals.len();
                let laws: Vec<String> = (0..reals).map(|real| self.law(expert * reals + real, real)).collect();
                *text +=
                    &format!("{indent}return [{}]  # expert {expert}\n", laws.join(&format!(",\n{indent}        ")));
            }
        }
    }

    fn law(&self, row: usize, real: usize) -> String {
        let network = &self.model.network;
        let real = &self.model.actions.reals[real];
        let (weights, biases) = network.parameters().split_at(self.features.len() * network.shape().outputs);
        let mut constant = f64::from(biases[row]);
        let mut terms = String::new();
        for (feature, &weight) in self.features.iter().zip(&weights[row * self.features.len()..]) {
            let weight = f64::from(weight) * feature.scale;
            let name = &self.names[feature.source];
            constant -= weight * feature.centre;
            let factor = feature.lit_by.map_or(name.clone(), |value| format!("({name} == {value})"));
            if weight != 0.0 {
                terms += &format!(" {} {} * {factor}", if weight < 0.0 { '-' } else { '+' }, self.number(weight.abs()));
            }
        }
        let centre = if real.centre == 0.0 { String::new() } else { format!("{} + ", real.centre) };
        let scale = if real.scale == 1.0 { String::new() } else { format!("{} * ", self.number(real.scale)) };
        let law = format!("{centre}{scale}tanh({}{terms})", self.number(constant));
        if real.integer { format!("round({law})") } else { law }
    }
}
