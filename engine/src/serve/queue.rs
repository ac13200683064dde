//! The way from HTTP handlers to the model's thread, and back.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Settings;
use crate::Result;
use crate::model::Token;
use crate::scheduler::{Listener, Request, Scheduler, Summary};
use crate::text::{Piece, Reply};

pub enum Event {
    Piece(Piece),
    End(Result<Summary>),
}

/// Sends a reply to its handler. A slow reader holds up nobody: the channel is bounded only by the reply's length.
pub struct Client {
    settings: Arc<Settings>,
    reply: Reply,
    events: UnboundedSender<Event>,
}

impl Client {
    pub(super) fn new(settings: Arc<Settings>, reply: Reply) -> (Self, UnboundedReceiver<Event>) {
        let (events, receiver) = unbounded_channel();
        (Self { settings, reply, events }, receiver)
    }

    fn send(&self, event: Event) {
        if !matches!(&event, Event::Piece(piece) if piece.is_empty()) {
            // A failure means that the client hung up, which `is_gone` reports.
            self.events.send(event).ok();
        }
    }

    fn finish(mut self, outcome: Result<Summary>) {
        let rest = self.reply.finish();
        self.send(Event::Piece(rest));
        self.send(Event::End(outcome));
    }
}

impl Listener for Client {
    fn token(&mut self, token: Token) -> ControlFlow<()> {
        let piece = self.reply.push(self.settings.tokenizer.bytes(token));
        self.send(Event::Piece(piece));
        if self.reply.stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_gone(&self) -> bool {
        self.events.is_closed()
    }
}

pub struct Queue {
    /// The most requests, running and waiting.
    capacity: usize,
    state: Mutex<State>,
    arrival: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    waiting: VecDeque<(Request, Client)>,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), arrival: Condvar::new() }
    }

    /// The state, without the requests of clients that have hung up.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|(_, client)| !client.is_gone());
        state
    }

    /// How many requests are running, and how many waiting.
    pub fn load(&self) -> [usize; 2] {
        let state = self.lock();
        [state.running, state.waiting.len()]
    }

    /// Says whether there was room.
    pub fn push(&self, request: Request, client: Client) -> bool {
        let mut state = self.lock();
        let room = state.running + state.waiting.len() < self.capacity;
        if room {
            state.waiting.push_back((request, client));
            self.arrival.notify_one();
        }
        room
    }

    pub fn work(&self, scheduler: &mut Scheduler<Client>) -> ! {
        let slots = scheduler.free_slots();
        loop {
            let idle = |state: &mut State| scheduler.is_idle() && state.waiting.is_empty();
            let mut state = self.arrival.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner);
            let count = scheduler.free_slots().min(state.waiting.len());
            state.waiting.drain(..count).for_each(|(request, client)| scheduler.start(request, client));
            state.running += count;
            drop(state);
            let ended = scheduler.step();
            // Before the replies end, so that their clients find room for their next requests.
            self.lock().running = slots - scheduler.free_slots();
            ended.into_iter().for_each(|(client, outcome)| client.finish(outcome));
        }
    }
}
