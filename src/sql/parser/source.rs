//! A piece of SQL as its tokens, which only the parser can see.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{depth, parse};
use crate::error::{Result, bail};

/// A statement, or a part of one that is stored or parsed later.
#[derive(Clone, Default)]
pub struct Source(pub(super) Vec<TokenWithSpan>);

impl Source {
    /// How many words, values and signs it has.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The stack that work on its tree needs beyond the usual.
    pub fn stack(&self) -> Result<usize> {
        depth::stack_for(&self.0)
    }

    /// Whether a name, in any case, stands anywhere in it.
    pub fn mentions(&self, name: &str) -> bool {
        self.count(name) > 0
    }

    /// Its names and its keywords.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|token| if let Token::Word(word) = &token.token { Some(&*word.value) } else { None })
    }

    /// How often it does.
    pub fn count(&self, name: &str) -> usize {
        self.words().filter(|word| word.eq_ignore_ascii_case(name)).count()
    }

    /// The highest `n` of any `$n`.
    pub fn parameter_count(&self) -> Result<usize> {
        self.0.iter().try_fold(0, |highest, token| match &token.token {
            Token::Placeholder(name) => Ok(highest.max(parse::parameter_index(name)? + 1)),
            _ => Ok(highest),
        })
    }

    /// Checks that its `$n` are those of `given` parameters.
    pub fn check_parameters(&self, given: usize) -> Result<()> {
        match self.parameter_count()? {
            highest if highest == given => Ok(()),
            highest => bail!(Invalid, "the statement takes {highest} parameters, but {given} were given"),
        }
    }
}
