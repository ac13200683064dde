//! How the library reports long work without printing.

/// Receives reports of work in progress.
pub trait Progress: Send + Sync {
    /// Begins a task, which ends when the result is dropped. `total` is in `unit`s, if known.
    fn start(&self, label: &str, unit: Unit, total: Option<u64>) -> Box<dyn Task>;

    /// A line that should stay on the screen.
    fn note(&self, message: &str);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Items,
}

pub trait Task: Send + Sync {
    fn advance(&self, amount: u64);

    /// Sets both numbers, for work whose size is learnt on the way.
    fn set(&self, done: u64, total: u64);
}

/// Reports nothing.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Unit, _: Option<u64>) -> Box<dyn Task> {
        Box::new(Self)
    }

    fn note(&self, _: &str) {}
}

impl Task for Silent {
    fn advance(&self, _: u64) {}

    fn set(&self, _: u64, _: u64) {}
}

/// Advances a task by every byte that is read.
pub struct Reader<'a, R>(pub R, pub &'a dyn Task);

impl<R: std::io::Read> std::io::Read for Reader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.advance(count as u64);
        Ok(count)
    }
}
