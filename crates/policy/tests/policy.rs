use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rlsmith_env::Spaces;
use rlsmith_nn::{Activation, Network, Shape};
use rlsmith_policy::internal::{ActionMap, Encoder, Head, Model};
use rlsmith_policy::{Policy, PolicyError, Space};

/// Sees two frames of one number. The throttle is their difference; the gear is 1 if the newer is positive, else 0.
fn policy(action_repeat: usize) -> Policy {
    let action = Space::tuple([Space::discrete(2), Space::continuous(&[0.0], &[20.0])]);
    let spaces = Spaces { masked: true, ..Spaces::new(Space::continuous(&[-1.0], &[1.0]), action) };
    let shape = Shape { inputs: 2, hidden: vec![], outputs: 3, activation: Activation::Tanh, layer_norm: false };
    Policy::from_model(Model {
        design: Default::default(),
        extractor: None,
        other_networks: Vec::new(),
        has_inferred_spaces: false,
        encoder: Encoder::new(&spaces.observation, 2),
        network: Network::from_parameters(shape, vec![-1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]).unwrap(),
        head: Head::Gaussian { log_std: vec![0.0] },
        scale_wide_actions: true,
        actions: ActionMap::new(&spaces.action, true),
        action_repeat,
        samples: false,
        spaces,
    })
}

#[test]
fn a_saved_policy_stacks_frames_and_scales_actions() {
    let folder = tempfile::tempdir().unwrap();
    policy(1).save(folder.path().join("policy.safetensors")).unwrap();
    let mut policy = Policy::load(folder.path()).unwrap();
    assert_eq!(policy.act(&[-0.25], None).unwrap(), [0.0, 10.0]);
    assert_eq!(policy.act(&[0.25], None).unwrap(), [1.0, 15.0]);
    policy.reset();
    assert_eq!(policy.act(&[1.0], None).unwrap(), [1.0, 10.0]);
}

#[test]
fn a_repeated_action_is_held_until_it_is_illegal() {
    let mut policy = policy(3);
    assert_eq!(policy.act(&[0.5], None).unwrap(), [1.0, 10.0]);
    assert_eq!(policy.act(&[-1.0], Some(&[true, true])).unwrap(), [1.0, 10.0]);
    assert_eq!(policy.act(&[1.0], Some(&[true, false])).unwrap(), [0.0, 15.0]);
    assert_eq!(policy.act(&[0.0], None).unwrap(), [0.0, 15.0]);
    assert_eq!(policy.act(&[0.0], None).unwrap(), [0.0, 15.0]);
    assert_eq!(policy.act(&[0.5], None).unwrap(), [1.0, 5.0]);
}

#[test]
fn bad_inputs_are_named() {
    let message = |observation: &[f64], mask| policy(1).act(observation, mask).unwrap_err().to_string();
    assert!(message(&[0.0, 0.0], None).contains("has 2 numbers"));
    assert!(message(&[f64::NAN], None).contains("observation is NaN"));
    assert!(message(&[0.0], Some(&[true])).contains("needs 2"));
    assert!(message(&[0.0], Some(&[false, false])).contains("no value for action[0]"));
}

#[test]
fn a_newer_format_and_a_flipped_weight_are_refused() {
    let mut bytes = policy(1).to_bytes();
    *bytes.last_mut().unwrap() ^= 1;
    assert!(Policy::from_bytes(&bytes).unwrap_err().to_string().contains("checksum"));
    let marker = br#"format\":"#;
    let at = bytes.windows(marker.len()).position(|window| window == marker).unwrap();
    bytes[at + marker.len()] = b'7';
    assert!(matches!(Policy::from_bytes(&bytes), Err(PolicyError::Newer(7))));
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_truncated_file_is_refused(at in any::<prop::sample::Index>()) {
        let bytes = policy(2).to_bytes();
        prop_assert!(Policy::from_bytes(&bytes[..at.index(bytes.len())]).is_err());
    }

    #[test]
    fn an_altered_file_is_refused_or_acts_within_its_space(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..3),
    ) {
        let mut bytes = policy(2).to_bytes();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(mut policy) = Policy::from_bytes(&bytes) {
            let slots = policy.action_space().slots();
            let action = policy.act(&[0.5], None).unwrap();
            prop_assert!(slots.iter().zip(action).all(|(slot, &value)| slot.contains(value)));
        }
    }
}
