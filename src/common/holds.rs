//! What running work in this process relies on, and maintenance must therefore leave alone.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A set of values, each of which is in it for as long as someone holds it.
pub struct Holds<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Holds<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Holds<T> {
    pub fn hold(&self, value: T) -> Arc<T> {
        let (held, mut all) = (Arc::new(value), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|other| other.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        all.push(Arc::downgrade(&held));
        held
    }

    pub fn held(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
