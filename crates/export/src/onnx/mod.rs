//! The inference path as an ONNX graph. The network runs in float32 and all around it in float64, as in the policy.

mod extractor;
mod graph;

use rlsmith_env::{Slot, Space};
use rlsmith_nn::{Activation, LayerKind, Network};
use rlsmith_policy::internal::{Head, LOG_STD_RANGE, Model, Piece};

use self::graph::{Element, Graph};
use super::{MARK, MASK_HELP, STATE_HELP, features, layout, noise_help, observation_layout, observation_len};

/// Float32 if that holds every member of the space exactly, since that is what callers usually have.
fn element_for(space: &Space) -> (Element, &'static str) {
    let is_small = |slot: Slot| match slot {
        Slot::Number { low, high, integer } => !integer || low.abs().max(high.abs()) < 1e7,
        Slot::Choice { start, count } => start.unsigned_abs().saturating_add(count) < 10_000_000,
        Slot::Flag => true,
    };
    let has_doubles =
        space.leaves("").iter().any(|(_, leaf)| matches!(leaf, Space::Box { dtype, .. } if dtype == "float64"));
    if has_doubles || !space.slots().into_iter().all(is_small) {
        (Element::Double, "float64")
    } else {
        (Element::Float, "float32")
    }
}

pub(super) fn write(model: &Model) -> (Vec<u8>, String) {
    let spaces = &model.spaces;
    let actions = &model.actions;
    let mut graph = Graph::default();
    let observation_len = observation_len(model);
    let action_len = actions.decision_len();
    let state_len = model.state_len();
    let (element, type_name) = element_for(&spaces.observation);
    let mut usage =
        format!("Inputs\n  observation  {type_name} [batch, {observation_len}]\n{}", observation_layout(model));
    let observation = graph.input("observation", element, observation_len);
    let observation = graph.cast(&observation, Element::Double);
    let mask = (spaces.mask_len() > 0).then(|| {
        usage += &format!("  mask         bool [batch, {}]: {MASK_HELP}\n", spaces.mask_len());
        graph.input("mask", Element::Bool, spaces.mask_len())
    });
    let state = (state_len > 0).then(|| {
        usage += &format!("  state        float64 [batch, {state_len}]: {STATE_HELP} in next_state\n");
        graph.input("state", Element::Double, state_len)
    });
    let noise = (model.samples && model.head.can_sample()).then(|| {
        let len = actions.reals.len() + actions.score_len();
        usage += &format!("  noise        float32 [batch, {len}], optional\n");
        graph.optional_input("noise", len)
    });

    let decide = |graph: &mut Graph, stack: &str, hidden: Option<&str>| {
        let (outputs, hidden) = outputs(graph, model, &observation, stack, hidden);
        (decision(graph, model, &outputs, mask.as_deref(), noise.as_deref()), hidden)
    };
    let (decision, next_state) = match &state {
        Some(state) => remembering(&mut graph, model, &observation, state, mask.as_deref(), decide),
        None => {
            let frame = pieces(&mut graph, model, &observation);
            (decide(&mut graph, &frame, None).0, String::new())
        }
    };
    let is_whole = actions.reals.iter().all(|real| real.integer);
    let (element, type_name) = if is_whole { (Element::Int64, "int64") } else { element_for(&spaces.action) };
    let action = decode(&mut graph, model, &decision);
    graph.output("action", &action, element, action_len);
    usage +=
        &format!("Outputs\n  action       {type_name} [batch, {action_len}]\n{}", layout(&spaces.action, "action"));
    if state.is_some() {
        graph.output("next_state", &next_state, Element::Double, state_len);
        usage += &format!("  next_state   float64 [batch, {state_len}]\n");
    }
    usage.extend(noise.is_some().then(|| noise_help(model)));
    (graph.encode(MARK, &usage), usage)
}

/// A frame, without the last action and reward.
fn pieces(graph: &mut Graph, model: &Model, observation: &str) -> String {
    let Some(view) = model.encoder.view() else { return observation.into() };
    let piece = |piece: &Piece| match piece {
        Piece::Copied(slots) => graph.columns(observation, slots.clone()),
        Piece::Means { origins, taps, rounds } => {
            let patches = graph.patches(observation, origins, taps);
            let sums = graph.sum_along(&patches, 2);
            let means = graph.with("Div", &sums, [taps.len() as f64]);
            if *rounds { graph.op("Round", &[&means]) } else { means }
        }
    };
    let pieces: Vec<String> = view.pieces.iter().map(piece).collect();
    graph.side_by_side(&pieces)
}

/// The observation's frame as an episode's first, and as one that follows `decision`. `zero` is a column of zeros.
fn frames(graph: &mut Graph, model: &Model, observation: &str, decision: &str, zero: &str) -> [String; 2] {
    let own = pieces(graph, model, observation);
    let Some(view) = model.encoder.view().filter(|view| !view.first_tail.is_empty()) else { return [own.clone(), own] };
    let first = [own.clone(), graph.with("Add", zero, view.first_tail.iter().copied())];
    let mut later = vec![own];
    if view.viewing.last_action {
        later.extend([decision.into(), graph.with("Add", zero, [1.0])]);
    }
    if view.viewing.last_reward {
        let reward = graph.columns(observation, [model.encoder.observation_len()]);
        let is_known = graph.op("Equal", &[&reward, &reward]);
        later.extend([graph.op("Where", &[&is_known, &reward, zero]), graph.cast(&is_known, Element::Double)]);
    }
    [graph.side_by_side(&first), graph.side_by_side(&later)]
}

fn encoded(graph: &mut Graph, model: &Model, stack: &str) -> String {
    let features = features(model);
    let raw = graph.columns(stack, features.iter().map(|feature| feature.source));
    let mut value = graph.with("Sub", &raw, features.iter().map(|feature| feature.centre));
    value = graph.with("Mul", &value, features.iter().map(|feature| feature.scale));
    value = graph.with("Min", &value, features.iter().map(|feature| feature.clip));
    value = graph.with("Max", &value, features.iter().map(|feature| -feature.clip));
    if features.iter().any(|feature| feature.lit_by.is_some()) {
        let lit_by = || features.iter().map(|feature| feature.lit_by.unwrap_or(0.0));
        let above = graph.with("GreaterOrEqual", &raw, lit_by());
        let below = graph.with("Less", &raw, lit_by().map(|value| value + 1.0));
        let lit = graph.op("And", &[&above, &below]);
        let is_one_hot = graph.flags(features.iter().map(|feature| feature.lit_by.is_some()));
        let lit = graph.cast(&lit, Element::Double);
        value = graph.op("Where", &[&is_one_hot, &lit, &value]);
    }
    graph.cast(&value, Element::Float)
}

fn activated(graph: &mut Graph, value: String, activation: Activation) -> String {
    match activation {
        Activation::Identity => value,
        Activation::Relu => graph.op("Relu", &[&value]),
        Activation::Tanh => graph.op("Tanh", &[&value]),
        Activation::Elu => graph.op("Elu", &[&value]),
    }
}

fn network(graph: &mut Graph, network: &Network, inputs: &str) -> String {
    let mut value = inputs.to_owned();
    for layer in network.layers() {
        let (weights, biases) =
            network.parameters()[layer.parameters.clone()].split_at(layer.parameters.len() - layer.outputs);
        let biases = graph.floats(&[layer.outputs], biases);
        value = match layer.kind {
            LayerKind::Dense => {
                let weights = graph.floats(&[layer.outputs, layer.inputs], weights);
                graph.op_with("Gemm", &[&value, &weights, &biases], &[("transB", 1)])
            }
            // Its default epsilon is ours.
            LayerKind::Norm => {
                let gains = graph.floats(&[layer.outputs], weights);
                graph.op("LayerNormalization", &[&value, &gains, &biases])
            }
        };
        value = activated(graph, value, layer.activation);
    }
    value
}

/// With the next recurrent state, if there is one.
fn outputs(
    graph: &mut Graph,
    model: &Model,
    observation: &str,
    stack: &str,
    hidden: Option<&str>,
) -> (String, Option<String>) {
    let inputs = encoded(graph, model, stack);
    let extracted = model.extractor.as_ref().map(|own| extractor::extract(graph, own, &inputs, hidden));
    let features = extracted.as_ref().map_or(&inputs, |own| &own.features);
    let mut value = network(graph, &model.network, features);
    for (before, own) in model.other_networks.iter().enumerate() {
        let agent = graph.columns(observation, [0]);
        let is_later = graph.with("Greater", &agent, [before as f64]);
        let own = network(graph, own, features);
        value = graph.op("Where", &[&is_later, &own, &value]);
    }
    match extracted {
        Some(extracted) => (extracted.scores(graph, value), extracted.hidden),
        None => (of_expert(graph, model, &inputs, value), None),
    }
}

fn of_expert(graph: &mut Graph, model: &Model, inputs: &str, value: String) -> String {
    let Head::Rules { tree } = &model.head else { return value };
    // From the last branch to the root, each is the values of the expert that it leads to.
    let reals = model.actions.reals.len();
    let count = tree.splits.len();
    let mut branches = vec![String::new(); count];
    branches.extend((0..tree.experts).map(|expert| graph.columns(&value, expert * reals..(expert + 1) * reals)));
    for (index, split) in tree.splits.iter().enumerate().rev() {
        let input = graph.columns(inputs, [split.input]);
        let threshold = graph.floats(&[], &[split.threshold]);
        let is_below = graph.op("LessOrEqual", &[&input, &threshold]);
        branches[index] = graph.op("Where", &[&is_below, &branches[split.below], &branches[split.above]]);
    }
    branches.swap_remove(0)
}

/// The continuous parts in the learner's units, then the index of each choice.
fn decision(graph: &mut Graph, model: &Model, outputs: &str, mask: Option<&str>, noise: Option<&str>) -> String {
    let reals = model.actions.reals.len();
    let mut parts = Vec::new();
    if reals > 0 {
        let mut values = graph.columns(outputs, 0..reals);
        if let Some(noise) = noise {
            let log_std = match &model.head {
                Head::Gaussian { log_std } => graph.floats(&[reals], log_std),
                _ => {
                    let low = graph.floats(&[], &[LOG_STD_RANGE.0]);
                    let high = graph.floats(&[], &[LOG_STD_RANGE.1]);
                    let unclipped = graph.columns(outputs, reals..2 * reals);
                    graph.op("Clip", &[&unclipped, &low, &high])
                }
            };
            let deviations = graph.op("Exp", &[&log_std]);
            let draws = graph.columns(noise, 0..reals);
            let offsets = graph.op("Mul", &[&deviations, &draws]);
            values = graph.op("Add", &[&values, &offsets]);
        }
        if model.head.is_squashed() {
            values = graph.op("Tanh", &[&values]);
        }
        parts.push(graph.cast(&values, Element::Double));
    }
    for choice in &model.actions.choices {
        let own = reals + choice.entries.start..reals + choice.entries.end;
        let mut scores = graph.columns(outputs, own.clone());
        if let Some(noise) = noise {
            let draws = graph.columns(noise, own);
            scores = graph.op("Add", &[&scores, &draws]);
        }
        if let Some(mask) = mask {
            let legal = graph.columns(mask, choice.entries.clone());
            let lowest = graph.floats(&[], &[f32::MIN]);
            scores = graph.op("Where", &[&legal, &scores, &lowest]);
        }
        let index = graph.op_with("ArgMax", &[&scores], &[("axis", 1)]);
        parts.push(graph.cast(&index, Element::Double));
    }
    graph.side_by_side(&parts)
}

/// Stacks frames and holds decisions around `decide`. Returns the decision in force and the next state.
fn remembering(
    graph: &mut Graph,
    model: &Model,
    observation: &str,
    state: &str,
    mask: Option<&str>,
    decide: impl FnOnce(&mut Graph, &str, Option<&str>) -> (String, Option<String>),
) -> (String, String) {
    let actions = &model.actions;
    let frame_len = model.encoder.inputs().len();
    let stack_start = 2 + actions.decision_len();
    let end = stack_start + model.encoder.raw_len();
    let [started, holds, held, old_stack] =
        [0..1, 1..2, 2..stack_start, stack_start..end].map(|columns| graph.columns(state, columns));
    let has_started = graph.with("Greater", &started, [0.0]);
    let has_holds = graph.with("Greater", &holds, [0.0]);
    let mut keeps = graph.op("And", &[&has_started, &has_holds]);
    for (part, choice) in actions.choices.iter().enumerate() {
        let Some(mask) = mask else { break };
        let legal = graph.columns(mask, choice.entries.clone());
        let index = graph.columns(&held, [actions.reals.len() + part]);
        let index = graph.cast(&index, Element::Int64);
        let is_legal = graph.op_with("GatherElements", &[&legal, &index], &[("axis", 1)]);
        keeps = graph.op("And", &[&keeps, &is_legal]);
    }
    let zero = graph.with("Mul", &started, [0.0]);
    let [first, later] = frames(graph, model, observation, &held, &zero);
    let both = graph.side_by_side(&[old_stack.clone(), later]);
    let frames_len = model.encoder.frames_len();
    let raw_len = model.encoder.raw_len();
    let mut pushed = graph.columns(&both, (frame_len..frames_len).chain(raw_len..raw_len + frame_len));
    let mut repeated = graph.columns(&first, (0..frames_len).map(|index| index % frame_len));
    if model.encoder.clock.is_some() {
        let clock = graph.columns(&old_stack, [frames_len]);
        let later = graph.with("Add", &clock, [1.0]);
        pushed = graph.side_by_side(&[pushed, later]);
        repeated = graph.side_by_side(&[repeated, zero.clone()]);
    }
    let stack = graph.op("Where", &[&has_started, &pushed, &repeated]);
    let old_hidden = (model.design.memory > 0).then(|| {
        let stored = graph.columns(state, end..model.state_len());
        graph.op("Where", &[&has_started, &stored, &zero])
    });
    let (fresh, hidden) = decide(graph, &stack, old_hidden.as_deref());
    let hidden = old_hidden.zip(hidden).map(|(kept, new)| graph.op("Where", &[&keeps, &kept, &new]));

    let fewer = graph.with("Sub", &holds, [1.0]);
    let all = graph.doubles([model.action_repeat as f64 - 1.0]);
    let [holds, decision, stack] =
        [(fewer, all), (held, fresh), (old_stack, stack)].map(|(kept, new)| graph.op("Where", &[&keeps, &kept, &new]));
    let started = graph.with("Max", &started, [1.0]);
    (
        decision.clone(),
        graph.side_by_side(&[started, holds, decision, stack].into_iter().chain(hidden).collect::<Vec<_>>()),
    )
}

/// A choice is a real with its start as the centre and no bounds.
fn decode(graph: &mut Graph, model: &Model, decision: &str) -> String {
    let reals = model
        .actions
        .reals
        .iter()
        .map(|real| (real.slot, [real.centre, real.scale, real.low, real.high], real.integer));
    let choices =
        model.actions.choices.iter().map(|choice| (choice.slot, [choice.start as f64, 1.0, f64::MIN, f64::MAX], false));
    let mut parts: Vec<_> = reals.chain(choices).enumerate().collect();
    parts.sort_by_key(|(_, part)| part.0);
    let column = |field: usize| parts.iter().map(move |(_, part)| part.1[field]);
    let mut value = graph.columns(decision, parts.iter().map(|part| part.0));
    value = graph.with("Mul", &value, column(1));
    value = graph.with("Add", &value, column(0));
    if parts.iter().any(|(_, part)| part.2) {
        let is_integer = graph.flags(parts.iter().map(|(_, part)| part.2));
        let rounded = graph.op("Round", &[&value]);
        value = graph.op("Where", &[&is_integer, &rounded, &value]);
    }
    value = graph.with("Max", &value, column(2));
    graph.with("Min", &value, column(3))
}
