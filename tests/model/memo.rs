//! Makes large values cheap to copy, compare and hash, and pure functions cheap to call again.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    ptr,
};

use parking_lot::Mutex;

/// The answers of a pure function.
pub struct Memo<Key, Value>(Mutex<HashMap<Key, Value>>);

impl<Key, Value> Default for Memo<Key, Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Hash + Eq, Value: Copy> Memo<Key, Value> {
    pub fn get(&self, key: Key, compute: impl FnOnce(&Key) -> Value) -> Value {
        let known = self.0.lock().get(&key).copied();
        known.unwrap_or_else(|| {
            let value = compute(&key);
            *self.0.lock().entry(key).or_insert(value)
        })
    }
}

/// Keeps one copy of each value.
pub struct Interner<T: 'static>(Mutex<HashSet<&'static T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn get(&self, value: T) -> Interned<T> {
        let mut all = self.0.lock();
        let kept = all.get(&value).copied().unwrap_or_else(|| Box::leak(Box::new(value)));
        all.insert(kept);
        Interned(kept)
    }
}

/// A value that is made only once, so that its address tells it from every other.
pub struct Interned<T: 'static>(&'static T);

impl<T> Interned<T> {
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)))
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Interned<T> {}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(ptr::from_ref(self.0).addr());
    }
}

impl<T: fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
