//! Counting a lake's calls to its catalog and its store, and making one of them go wrong.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

tokio::task_local! {
    /// What is opened within this scope follows the plan for the rest of its life.
    pub static PLAN: Arc<FaultPlan>;
}

/// What goes wrong with one call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The call has no effect, and fails.
    Fail,
    /// So do all that follow, as if the process had died.
    Outage,
    /// The call has its effect, and fails.
    LoseReply,
    /// The call waits until its operation has been cancelled, and has its effect then unless it was dropped.
    HangBefore,
    /// The call has its effect, and its reply does not come before its operation has been cancelled.
    HangAfter,
    /// The call has its effect and fails, and no other has any.
    LoseReplyForGood,
}

/// How a call failed.
pub enum Failure {
    Unsent,
    Unanswered,
}

/// The calls that were made, and the fault that one of them is to have.
#[derive(Default)]
pub struct FaultPlan {
    /// The fault, and the number of the call that has it.
    armed: Mutex<Option<(Fault, usize)>>,
    calls: Mutex<Vec<String>>,
    is_hanging: watch::Sender<bool>,
}

impl FaultPlan {
    pub(crate) fn current() -> Option<Arc<Self>> {
        PLAN.try_with(Arc::clone).ok()
    }

    /// Counts from the next call on.
    pub fn arm(&self, fault: Option<(Fault, usize)>) {
        self.calls.lock().clear();
        *self.armed.lock() = fault;
    }

    /// Lets a hanging call go on, and returns the calls that were made.
    pub fn disarm(&self) -> Vec<String> {
        *self.armed.lock() = None;
        self.is_hanging.send_replace(false);
        self.calls.lock().clone()
    }

    /// Waits for a call to hang, or to go on.
    pub async fn until_hanging(&self, is_hanging: bool) {
        self.is_hanging.subscribe().wait_for(|now| *now == is_hanging).await.ok();
    }

    pub(crate) async fn call<T>(&self, name: &str, call: impl Future<Output = T>) -> Result<T, Failure> {
        let number = {
            let mut calls = self.calls.lock();
            calls.push(name.chars().take(100).collect());
            calls.len() - 1
        };
        let fault = match *self.armed.lock() {
            Some((Fault::Outage | Fault::LoseReplyForGood, at)) if number > at => Some(Fault::Fail),
            armed => armed.filter(|(_, at)| *at == number).map(|(fault, _)| fault),
        };
        let hang = async || {
            self.is_hanging.send_replace(true);
            self.until_hanging(false).await;
        };
        match fault {
            Some(Fault::Fail | Fault::Outage) => return Err(Failure::Unsent),
            Some(Fault::HangBefore) => hang().await,
            _ => {}
        }
        let reply = call.await;
        match fault {
            None | Some(Fault::HangBefore) => return Ok(reply),
            Some(Fault::HangAfter) => hang().await,
            _ => {}
        }
        Err(Failure::Unanswered)
    }
}
