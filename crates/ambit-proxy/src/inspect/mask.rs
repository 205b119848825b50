//! Overwrites the secrets in a stream, without changing its length.

use memchr::memmem::Finder;

pub(super) struct Mask {
    secrets: Vec<Finder<'static>>,
    /// The end of the stream so far, in which a secret may have begun.
    held: Vec<u8>,
}

impl Mask {
    /// No secret is empty or holds a control character.
    pub fn new(secrets: Vec<String>) -> Self {
        let secrets = secrets.iter().map(|secret| Finder::new(secret).into_owned()).collect();
        Self { secrets, held: Vec::new() }
    }

    pub fn cover(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(at) = secret.find(&bytes[from..]) {
                from += at + secret.needle().len();
                bytes[from - secret.needle().len()..from].fill(b'*');
            }
        }
    }

    /// Takes the next piece, and gives all that is now known to be clean.
    ///
    /// How much is held back does not depend on whether it looks like the start of a secret: a command could
    /// learn one from that, a byte at a time. A whole line is never held, so that events arrive as they are sent.
    pub fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, piece].concat();
        self.cover(&mut bytes);
        let longest = self.secrets.iter().map(|secret| secret.needle().len() - 1).max().unwrap_or(0);
        let doubtful = bytes.iter().rev().take(longest).take_while(|byte| !byte.is_ascii_control()).count();
        self.held = bytes.split_off(bytes.len() - doubtful);
        bytes
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Mask;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_does_not_matter_where_a_stream_is_cut(pieces in prop::collection::vec("[ab\n]{0,5}", 0..20)) {
            let mut mask = Mask::new(vec!["abab".into()]);
            let mut passed: Vec<u8> = pieces.iter().flat_map(|piece| mask.pass(piece.as_bytes())).collect();
            passed.extend(mask.finish());
            prop_assert_eq!(passed, pieces.concat().replace("abab", "****").into_bytes());
        }
    }

    #[test]
    fn what_is_held_back_says_nothing_of_the_secret() {
        let passed = |piece: &str| Mask::new(vec!["secret-1".into()]).pass(piece.as_bytes()).len();
        assert_eq!(passed("a guess: sec"), passed("a guess: xyz"));
        assert_eq!(passed("data: sec\n\n"), 11);
    }
}
