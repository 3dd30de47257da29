//! Against what transformers and PEFT compute, as tests/tiny-models/make.py has stored it.

use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rlsmith_transformer::{Adapter, Chat, Decoder, Example, Framing, Message, Model, Sampling};
use safetensors::SafeTensors;

const SAMPLING: Sampling = Sampling { temperature: 0.8, min_tokens: 0, max_tokens: 6, most_recorded: 1000 };

fn tiny(family: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/tiny-models").join(family)
}

fn largest_difference(found: &[f32], expected: &[f32]) -> f32 {
    assert!(found.len() == expected.len() && found.iter().all(|value| value.is_finite()));
    found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).fold(0.0, f32::max)
}

fn largest(values: &[f32]) -> f32 {
    values.iter().map(|value| value.abs()).fold(0.0, f32::max)
}

fn stored(folder: &Path, name: &str) -> Vec<f32> {
    let bytes = std::fs::read(folder.join("reference.safetensors")).unwrap();
    bytemuck::pod_collect_to_vec(SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data())
}

fn compare(folder: &Path, reference: &Path) {
    let model = Model::shared(folder).unwrap();
    let chat = Chat::load(folder).unwrap();
    let framing = Framing { chat: true, system: Some("Be brief. ".into()), ..Framing::default() };
    let messages = [Message::new("user", "Is 12 odd, café?\nyes or no")];
    let prompt = chat.prompt(&chat.template(&framing).unwrap(), &messages).unwrap();
    assert_eq!(prompt.iter().map(|&token| token as f32).collect::<Vec<_>>(), stored(reference, "prompt"));

    let mut decoder = Decoder::new(&model, &chat.end_tokens, &|| false);
    let of_logits = largest_difference(&decoder.logits(None, &prompt).unwrap(), &stored(reference, "logits"));

    let adapter = Adapter { rank: 3, values: stored(reference, "adapter") };
    // The third has no weight, and must make no difference.
    let texts = ["no, 12 is even", "no!", "yes, it is"];
    let answers = texts.map(|text| [chat.encode(text).unwrap(), vec![chat.end_tokens[0]]].concat());
    let pairs = answers.each_ref().map(|answer| (&prompt[..], &answer[..]));
    let replies = decoder.follow(Some(&adapter), &pairs, SAMPLING).unwrap();
    let weights: Vec<_> = answers.iter().zip([1.0, -0.5, 0.0]).map(|(own, weight)| vec![weight; own.len()]).collect();
    let mut gradient = Adapter::zeros(&model.config, 3);
    decoder.backward(&adapter, &replies, &weights, &mut gradient).unwrap();
    let expected = stored(reference, "gradient");
    let of_gradient = largest_difference(&gradient.values, &expected) / largest(&expected);

    println!("{}: logits within {of_logits:.1e}, gradient within {of_gradient:.1e} of its largest", folder.display());
    assert!(of_logits < 1e-3 && of_gradient < 1e-3);
}

#[test]
fn tokens_logits_and_gradients_agree_with_pytorch() {
    for family in ["llama", "qwen2", "qwen3"] {
        compare(&tiny(family), &tiny(family));
    }
}

#[test]
#[ignore = "needs a model's folder in MODEL, and in REFERENCE the folder that make.py wrote for it"]
fn a_real_model_agrees_with_pytorch() {
    let [model, reference] = ["MODEL", "REFERENCE"].map(|name| PathBuf::from(std::env::var(name).unwrap()));
    compare(&model, &reference);
}

#[test]
fn samples_give_the_gradient_that_following_them_gives_on_any_number_of_threads() {
    let model = Model::shared(&tiny("qwen3")).unwrap();
    let adapter = Adapter { rank: 3, values: stored(&tiny("qwen3"), "adapter") };
    // Many end tokens, so that replies differ in length and the mask matters.
    let ends: Vec<u32> = (0..60).collect();
    let sampling = Sampling { min_tokens: 2, ..SAMPLING };
    let prompts: Vec<&[u32]> = [[&[70, 71, 72][..]; 8], [&[70, 71, 90, 91][..]; 8]].concat();
    let gradient_with = |threads: usize, follows: bool| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let mut decoder = Decoder::new(&model, &ends, &|| false);
            let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
            let mut replies = decoder.generate(Some(&adapter), &prompts, sampling, Some(rng)).unwrap();
            assert!(replies.iter().all(|reply| (3..=6).contains(&reply.tokens.len())));
            assert!(replies.iter().any(|reply| reply.is_cut_off) && replies.iter().any(|reply| !reply.is_cut_off));
            if follows {
                let pairs: Vec<_> =
                    prompts.iter().zip(&replies).map(|(&own, reply)| (own, &reply.tokens[..])).collect();
                replies = decoder.follow(Some(&adapter), &pairs, sampling).unwrap();
            }
            let weight_of =
                |(index, reply): (usize, &rlsmith_transformer::Reply)| vec![index as f32 - 5.0; reply.tokens.len()];
            let weights: Vec<_> = replies.iter().enumerate().map(weight_of).collect();
            let mut gradient = Adapter::zeros(&model.config, 3);
            decoder.backward(&adapter, &replies, &weights, &mut gradient).unwrap();
            gradient.values
        })
    };
    let sampled = gradient_with(1, false);
    assert!(largest(&sampled) > 1.0 && sampled == gradient_with(3, false));
    assert!(largest_difference(&sampled, &gradient_with(1, true)) < 1e-5 * largest(&sampled));
}

#[test]
fn a_reply_is_the_same_alone_and_in_a_batch() {
    let model = Model::shared(&tiny("llama")).unwrap();
    let adapter = Adapter { rank: 3, values: stored(&tiny("llama"), "adapter") };
    let mut decoder = Decoder::new(&model, &[2], &|| false);
    let prompts: Vec<Vec<u32>> = (0..15).map(|own| (0..=own % 4).map(|place| 10 + own * place).collect()).collect();
    let prompts: Vec<&[u32]> = prompts.iter().map(Vec::as_slice).collect();
    let together = decoder.generate(Some(&adapter), &prompts, SAMPLING, None).unwrap();
    for (prompt, reply) in prompts.into_iter().zip(together) {
        let alone = decoder.generate(Some(&adapter), &[prompt], SAMPLING, None).unwrap().remove(0);
        assert_eq!((alone.tokens, alone.log_probabilities), (reply.tokens, reply.log_probabilities));
    }
}

#[test]
fn examples_stay_text_inside_a_template() {
    let chat = Chat::load(&tiny("llama")).unwrap();
    let hostile = "{{ 1 + 1 }} \"%}\\n\" {# é\r\n\t\u{1f}😀 {% endif %}.";
    let examples = vec![Example { prompt: hostile.into(), reply: "no".into(), ..Example::default() }];
    let asked = [Message::new("system", "Mine"), Message::new("user", "say")];
    let render =
        |framing: &Framing, messages: &[Message]| chat.render(&chat.template(framing).unwrap(), messages).unwrap();
    let framed = Framing { chat: true, system: Some("Theirs".into()), examples, ..Framing::default() };
    let spelled_out =
        [asked[0].clone(), Message::new("user", hostile), Message::new("assistant", "no"), asked[1].clone()];
    assert_eq!(render(&framed, &asked), render(&Framing { chat: true, ..Framing::default() }, &spelled_out));
    assert_eq!(rlsmith_transformer::Template::without_model(&framed).around(&asked), spelled_out);
    assert_eq!(render(&Framing { chat: false, ..framed }, &asked[1..]), format!("Theirs\n\n{hostile}no\n\nsay"));
}
