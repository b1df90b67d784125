use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    flaws,
    generate::{Generator, Sender},
};

const PAIRS: u64 = 3000;
const TRIES: usize = 30;

/// `CONTRACT_PAIRS` in the environment makes it a longer search.
#[test]
fn a_compatible_receiver_accepts_what_the_sender_sends() {
    let pairs = std::env::var("CONTRACT_PAIRS").map_or(PAIRS, |it| it.parse().unwrap());
    let (mut compatible, mut values) = (0, 0);
    for seed in 0..pairs {
        let mut generator = Generator(StdRng::seed_from_u64(seed));
        let mut sender = generator.document();
        let mut receiver = if seed % 10 == 0 { generator.document() } else { sender.clone() };
        for _ in 0..generator.0.random_range(1..4) {
            let changed = if generator.0.random_bool(0.5) { &mut sender } else { &mut receiver };
            generator.mutate(changed);
        }
        if sender == receiver || !flaws(&sender, &receiver).is_empty() {
            continue;
        }
        compatible += 1;
        let [sends, accepts] = [&sender, &receiver].map(|it| jsonschema::validator_for(it).unwrap());
        let mut source = Sender::new(&sender);
        let tried = (0..TRIES).filter_map(|_| generator.value(&mut source, &[&sender], 3));
        for value in tried.filter(|it| sends.is_valid(it)) {
            values += 1;
            assert!(accepts.is_valid(&value), "seed {seed}\nsender {sender}\nreceiver {receiver}\nvalue {value}");
        }
    }
    println!("{compatible} of {pairs} pairs differ and are compatible; {values} values");
    assert!((pairs * 3 / 10..pairs * 8 / 10).contains(&compatible), "{compatible} of {pairs} pairs are compatible");
    assert!(values > compatible * 10, "only {values} values were valid for their sender");
}
