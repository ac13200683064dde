//! `lf-engine run`: answers prompts, or chats.

use std::collections::HashMap;
use std::io::{IsTerminal, stdin};
use std::ops::ControlFlow;
use std::path::PathBuf;

use lf_engine::gguf::Gguf;
use lf_engine::model::{Config, Token};
use lf_engine::sampling::Sampling;
use lf_engine::scheduler::{Listener, Request, Scheduler, Summary};
use lf_engine::text::{ChatTemplate, Ending, Message, Piece, Reply, Tokenizer};
use lf_engine::{Error, Result, note, say, streams};

use super::generate::GenerateArgs;
use super::{positive, read_text};

#[derive(clap::Args)]
pub struct Args {
    /// The message to answer; may be repeated. With none, each line of the input is a turn of a chat
    #[arg(short, long, group = "text", allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// Read a prompt from a file; may be repeated, but not mixed with -p
    #[arg(short, long, group = "text")]
    file: Vec<PathBuf>,
    /// (-np) Slots: the prompts that are answered together
    #[arg(long, alias = "np", default_value = "1", value_parser = positive().range(1..=256))]
    parallel: usize,
    /// (-sys) The system message
    #[arg(long, alias = "sys", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, requires = "text", conflicts_with = "system_prompt")]
    raw: bool,
    /// End the reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on past the model's end of turn
    #[arg(long)]
    ignore_eos: bool,
    /// Print the prompt's token ids, and generate nothing
    #[arg(long, requires = "text")]
    print_tokens: bool,
    #[command(flatten)]
    generate: GenerateArgs,
}

struct Session<'a> {
    args: &'a Args,
    sampling: Sampling,
    tokenizer: &'a Tokenizer,
    /// None for raw text.
    template: Option<ChatTemplate>,
    messages: Vec<Message>,
}

pub fn run(args: &Args) -> Result<()> {
    let gguf = Gguf::open(&args.generate.model.model)?;
    let config = Config::read(&gguf)?;
    let tokenizer = Tokenizer::read(&gguf)?;
    let sampling = args.generate.sampling()?;
    let mut session = Session {
        args,
        sampling,
        tokenizer: &tokenizer,
        template: (!args.raw).then(|| ChatTemplate::read(&gguf, &tokenizer)).transpose()?,
        messages: args.system_prompt.iter().map(|text| Message::new("system", text)).collect(),
    };
    let mut prompts = args.file.iter().map(|path| read_text(path)).collect::<Result<Vec<_>>>()?;
    prompts.extend_from_slice(&args.prompt);
    if prompts.is_empty() {
        return session.chat(&mut args.generate.load(&gguf, &tokenizer, 1, true)?);
    }
    let (opening, mut turns) = (session.messages.len(), Vec::new());
    for (place, prompt) in prompts.iter().enumerate() {
        session.messages.truncate(opening);
        let (text, printer) = session.turn(prompt)?;
        turns.push((text, Printer { place, ..printer }));
    }
    if args.print_tokens {
        return turns.iter().try_for_each(|(text, _)| say!("{:?}", tokenizer.encode(text)?));
    }
    let slots = args.parallel.min(turns.len());
    let context = args.generate.context(&config, slots)?;
    let checked = |text: &str| {
        let request = session.request(text)?;
        request.check(config.vocabulary, context).map(|()| request)
    };
    // A prompt that may not fit is refused before the model loads. The others let the tokenizer get ready meanwhile.
    let early = turns.iter().map(|(text, _)| (!(1..context).contains(&text.len())).then(|| checked(text)).transpose());
    let early = early.collect::<Result<Vec<_>>>()?;
    let mut scheduler = args.generate.load(&gguf, &tokenizer, slots, false)?;
    let turns = early.into_iter().zip(turns);
    let turns = turns.map(|(request, (text, printer))| Ok((request.map_or_else(|| checked(&text), Ok)?, printer)));
    answer(&mut scheduler, turns.collect::<Result<_>>()?, args.generate.max_tokens())
}

impl<'a> Session<'a> {
    fn chat(&mut self, scheduler: &mut Scheduler<Printer<'a>>) -> Result<()> {
        loop {
            if stdin().is_terminal() {
                streams::aside("> ");
            }
            let Some(line) = stdin().lines().next() else { return Ok(()) };
            let line = line.map_err(|error| Error::Input(format!("cannot read standard input: {error}")))?;
            let line = line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty() {
                let (text, printer) = self.turn(line)?;
                let (mut printer, summary) = scheduler.complete(self.request(&text)?, printer)?;
                printer.finish(&summary, self.args.generate.max_tokens())?;
                let Piece { reasoning, content } = printer.whole;
                let reasoning_content = Some(reasoning).filter(|reasoning| !reasoning.is_empty());
                self.messages.push(Message { reasoning_content, ..Message::new("assistant", &content) });
            }
        }
    }

    /// Adds the user's turn, and returns the whole prompt with the printer of its reply.
    fn turn(&mut self, text: &str) -> Result<(String, Printer<'a>)> {
        let stops = self.args.stop.clone();
        let (reply, prompt) = match &self.template {
            Some(_) if text.trim().is_empty() => return Err(Error::Input("the prompt is empty".into())),
            Some(template) => {
                self.messages.push(Message::new("user", text.trim_end()));
                let prompt = template.render(&self.messages, Ending::NewTurn, serde_json::Map::new())?;
                (Reply::chat(&prompt, stops), prompt)
            }
            None => (Reply::raw(stops), text.into()),
        };
        let (held, whole) = Default::default();
        Ok((prompt, Printer { tokenizer: self.tokenizer, reply, place: 0, held, whole, failure: None }))
    }

    fn request(&self, prompt: &str) -> Result<Request> {
        Ok(Request {
            prompt: self.tokenizer.encode(prompt)?,
            max_tokens: self.args.generate.max_tokens(),
            sampling: self.sampling,
            ends: if self.args.ignore_eos { Vec::new() } else { self.tokenizer.turn_ends.clone() },
            reuse: true,
        })
    }
}

/// Answers `turns` as slots come free, and prints the replies in their order.
fn answer<'a>(scheduler: &mut Scheduler<Printer<'a>>, turns: Vec<(Request, Printer<'a>)>, limit: usize) -> Result<()> {
    let (places, mut waiting, mut ended) = (0..turns.len(), turns.into_iter(), HashMap::new());
    for place in places {
        let (mut printer, summary) = loop {
            if let Some(reply) = ended.remove(&place) {
                break reply;
            }
            for (request, printer) in waiting.by_ref().take(scheduler.free_slots()) {
                scheduler.start(request, printer);
            }
            ended.extend(scheduler.step().into_iter().map(|reply| (reply.0.place, reply)));
        };
        let summary = summary?;
        printer.finish(&summary, limit)?;
        note!("{}", describe(&summary));
    }
    Ok(())
}

/// Streams a reply's content to the output, and its reasoning to the error stream.
struct Printer<'a> {
    tokenizer: &'a Tokenizer,
    reply: Reply,
    /// Among the replies. Only the first streams; the text of the others is `held` until they are finished.
    place: usize,
    held: Piece,
    whole: Piece,
    failure: Option<Error>,
}

impl Printer<'_> {
    /// Prints the rest of a reply that was allowed `limit` tokens.
    fn finish(&mut self, summary: &Summary, limit: usize) -> Result<()> {
        let mut rest = std::mem::take(&mut self.held);
        rest.append(&self.reply.finish());
        self.failure.take().map_or_else(|| self.print(&rest), Err)?;
        streams::output("\n")?;
        if summary.cut && summary.reply_tokens < limit {
            note!("warning: the reply was cut, because the context is full; raise -c");
        }
        Ok(())
    }

    fn print(&mut self, piece: &Piece) -> Result<()> {
        streams::aside(&piece.reasoning);
        if !piece.content.is_empty() && self.whole.content.is_empty() && !self.whole.reasoning.is_empty() {
            streams::aside("\n\n");
        }
        self.whole.append(piece);
        streams::output(&piece.content)
    }
}

impl Listener for Printer<'_> {
    fn token(&mut self, token: Token) -> ControlFlow<()> {
        let piece = self.reply.push(self.tokenizer.bytes(token));
        match self.place {
            0 => self.failure = self.print(&piece).err(),
            _ => self.held.append(&piece),
        }
        if self.reply.stopped() || self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

fn describe(summary: &Summary) -> String {
    let Summary { prompt_tokens, cached_tokens, reply_tokens, drafted, accepted, passes, draft_passes, .. } = summary;
    let [prompt_rate, reply_rate] = summary.rates();
    let reused = if *cached_tokens > 0 { format!(", after {cached_tokens} reused") } else { String::new() };
    let prompt = format!("{} tokens, {prompt_rate:.1}/s{reused}", prompt_tokens - cached_tokens);
    let rates = format!("prompt: {prompt}; reply: {reply_tokens} tokens, {reply_rate:.1}/s");
    match drafted {
        0 => rates,
        _ => format!("{rates}; drafts: {accepted} of {drafted} accepted, {passes} passes, {draft_passes} draft passes"),
    }
}
