//! A client's transaction, by PostgreSQL's rules.

use super::connection::Connection;
use crate::error::{Error, Result, error, sqlstate};
use crate::frontend::Verb;

const MOST_SAVEPOINTS: usize = 1000;

/// The transaction that a client is in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Block {
    #[default]
    None,
    /// Of statements that were sent together, which are committed together.
    Implicit,
    Explicit {
        is_read_only: bool,
    },
    /// Has had an error, and waits for the client to end it or to go back to a savepoint.
    Failed,
}

pub struct Savepoint {
    name: String,
    block: Block,
    transaction: crate::frontend::Savepoint,
}

fn none_open() -> Error {
    error!(Invalid, "no transaction is open").coded("25P01")
}

impl Connection {
    /// After an error. What cannot be resumed is rolled back at once.
    pub async fn fail(&mut self) {
        let is_explicit = matches!(self.block, Block::Explicit { .. } | Block::Failed);
        if self.savepoints.is_empty() {
            self.roll_back().await;
        }
        self.block = if is_explicit { Block::Failed } else { Block::None };
        self.portals.clear();
    }

    pub async fn roll_back(&mut self) {
        self.block = Block::None;
        self.savepoints.clear();
        if self.session.in_transaction() {
            let _ = self.session.rollback().await;
        }
    }

    /// Commits the statements that were sent together.
    pub async fn end_batch(&mut self) -> Result<()> {
        if self.block == Block::Implicit { self.commit().await } else { Ok(()) }
    }

    async fn commit(&mut self) -> Result<()> {
        self.block = Block::None;
        self.savepoints.clear();
        match Error::unless_repeat(self.session.commit().await)? {
            Some(_) => Ok(()),
            None => self.warn(Error::repeat()),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.session.check_writable()?;
        if self.block == (Block::Explicit { is_read_only: true }) || self.settings.is_read_only {
            return Err(error!(Invalid, "the transaction is read-only").coded(sqlstate::READ_ONLY));
        }
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| error!(NotFound, "savepoint {name:?} does not exist").coded("3B001"))
    }

    pub async fn control(&mut self, verb: &Verb) -> Result<()> {
        match (verb, self.block) {
            (Verb::Begin { .. }, Block::Explicit { .. }) => {
                self.warn(error!(Invalid, "a transaction is already open").coded(sqlstate::IN_TRANSACTION))?
            }
            (Verb::Begin { is_read_only }, block) => {
                if block == Block::None {
                    self.session.begin().await?;
                }
                self.block = Block::Explicit { is_read_only: *is_read_only };
            }
            (Verb::Savepoint(_) | Verb::Release(_) | Verb::RollbackTo(_), Block::None | Block::Implicit) => {
                return Err(none_open());
            }
            (Verb::Savepoint(_), _) if self.savepoints.len() >= MOST_SAVEPOINTS => {
                return Err(error!(Exhausted, "a transaction can hold {MOST_SAVEPOINTS} savepoints; release some")
                    .coded("54000"));
            }
            (Verb::Savepoint(name), block) => {
                self.savepoints.push(Savepoint { name: name.clone(), block, transaction: self.session.savepoint()? })
            }
            (Verb::Release(name), _) => self.savepoints.truncate(self.savepoint(name)?),
            (Verb::RollbackTo(name), _) => {
                let index = self.savepoint(name)?;
                self.savepoints.truncate(index + 1);
                self.session.return_to(&self.savepoints[index].transaction)?;
                self.block = self.savepoints[index].block;
            }
            (Verb::SetTransaction { is_read_only: Some(is_read_only) }, Block::Explicit { .. }) => {
                self.block = Block::Explicit { is_read_only: *is_read_only }
            }
            (Verb::SetTransaction { is_read_only: None }, _) => {}
            (_, Block::None) | (Verb::SetTransaction { .. }, _) => self.warn(none_open())?,
            (Verb::Commit, _) => self.commit().await?,
            _ => self.roll_back().await,
        }
        Ok(())
    }
}
