//! A clock that stands still until a test moves it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rowlake::{Lake, LakeBuilder};

use super::eventually;

pub struct TestClock(Arc<Mutex<SystemTime>>);

impl TestClock {
    pub async fn lake(builder: LakeBuilder) -> (Lake, Self) {
        let time = Arc::new(Mutex::new(SystemTime::now()));
        let clock = Self(time.clone());
        (builder.with_clock(move || *time.lock().unwrap()).open().await.unwrap(), clock)
    }

    pub fn now(&self) -> SystemTime {
        *self.0.lock().unwrap()
    }

    pub fn advance(&self, span: Duration) {
        *self.0.lock().unwrap() += span;
    }

    pub fn set_back(&self, span: Duration) {
        *self.0.lock().unwrap() -= span;
    }

    /// Moves on in steps, and lets background work look at each.
    pub async fn run_for(&self, steps: u32, step: Duration) {
        for _ in 0..steps {
            self.advance(step);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn run_until(&self, what: &str, step: Duration, mut happened: impl AsyncFnMut() -> bool) {
        eventually(what, async || {
            self.advance(step);
            happened().await
        })
        .await;
    }
}
