//! The options that `run` and `serve` share: the context, sampling and drafts.

use std::path::PathBuf;

use lf_engine::draft::{Chain, DraftSettings, Drafter, ModelDrafter, NgramDrafter};
use lf_engine::gguf::Gguf;
use lf_engine::model::{Config, MOST_CHECKPOINTS, Model, Options};
use lf_engine::sampling::Sampling;
use lf_engine::scheduler::{Listener, Scheduler};
use lf_engine::text::Tokenizer;
use lf_engine::{Error, Result};

use super::count;
use super::model::{ModelArgs, warn_past_training};

/// A slot's context where the user does not say, if the model's own is no shorter.
const DEFAULT_CONTEXT: usize = 8192;

#[derive(clap::Args)]
pub struct GenerateArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The context, shared evenly by the slots; 0 gives each the model's own [default: up to 8192 each]
    #[arg(short, long, value_parser = count())]
    ctx_size: Option<usize>,
    /// The copies of a recurrent model's state that each slot keeps for later prompts; at most 2 are used
    #[arg(long, default_value_t = MOST_CHECKPOINTS, value_name = "N", value_parser = count())]
    ctx_checkpoints: usize,
    /// The most tokens in a reply; -1 for as many as fit
    #[arg(short, long, default_value = "-1", value_parser = clap::value_parser!(i64).range(-1..))]
    n_predict: i64,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    draft: DraftArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingArgs {
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = Sampling::DEFAULT.temperature)]
    temp: f32,
    /// 0 or less keeps all tokens
    #[arg(long, default_value_t = Sampling::DEFAULT.top_k as i64)]
    top_k: i64,
    #[arg(long, default_value_t = Sampling::DEFAULT.top_p)]
    top_p: f32,
    #[arg(long, default_value_t = Sampling::DEFAULT.min_p)]
    min_p: f32,
    #[arg(long, default_value_t = Sampling::DEFAULT.repeat_penalty)]
    repeat_penalty: f32,
    #[arg(long, default_value_t = Sampling::DEFAULT.presence_penalty)]
    presence_penalty: f32,
    #[arg(long, default_value_t = Sampling::DEFAULT.frequency_penalty)]
    frequency_penalty: f32,
    /// -1 for a random one
    #[arg(short, long, default_value = "-1")]
    seed: i64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speculative decoding")]
struct DraftArgs {
    /// (-md) A smaller model with the same vocabulary
    #[arg(long, alias = "md")]
    model_draft: Option<PathBuf>,
    /// Drafters, in order of preference [default: draft-simple with -md, else none]
    #[arg(long, value_delimiter = ',')]
    spec_type: Vec<SpecType>,
    /// The most tokens in a draft
    #[arg(long, default_value = "3", value_parser = count().range(0..=63))]
    spec_draft_n_max: usize,
    /// End a draft where the draft model's likeliest token has less than this probability
    #[arg(long, default_value = "0")]
    spec_draft_p_min: f32,
    #[arg(long, default_value = "greedy")]
    spec_draft_sampling: DraftSampling,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SpecType {
    None,
    /// The model given with -md
    DraftSimple,
    /// Lookup in the sequence's own tokens
    NgramSimple,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum DraftSampling {
    /// The draft model's likeliest token
    Greedy,
    /// A sample, verified by rejection sampling
    Probabilistic,
}

impl GenerateArgs {
    pub fn max_tokens(&self) -> usize {
        self.n_predict.try_into().unwrap_or(usize::MAX)
    }

    pub fn sampling(&self) -> Result<Sampling> {
        let args = &self.sampling;
        let sampling = Sampling {
            temperature: args.temp,
            top_k: args.top_k.try_into().unwrap_or(0),
            top_p: args.top_p,
            min_p: args.min_p,
            repeat_last_n: Sampling::DEFAULT.repeat_last_n,
            repeat_penalty: args.repeat_penalty,
            presence_penalty: args.presence_penalty,
            frequency_penalty: args.frequency_penalty,
            seed: (args.seed != -1).then_some(args.seed.cast_unsigned()),
        };
        sampling.check().map(|()| sampling)
    }

    /// The context of each of `slots`.
    pub fn context(&self, config: &Config, slots: usize) -> Result<usize> {
        match self.ctx_size {
            None => Ok(config.context.min(DEFAULT_CONTEXT)),
            Some(0) => Ok(config.context),
            Some(total) if total < slots => Err(Error::Input(format!("-c {total} is too small for {slots} slots"))),
            Some(total) => Ok(total / slots),
        }
    }

    /// With `converses`, later prompts are likely to go on from earlier ones, and the model may outlast its file.
    pub fn load<L: Listener>(
        &self,
        gguf: &Gguf,
        tokenizer: &Tokenizer,
        slots: usize,
        converses: bool,
    ) -> Result<Scheduler<L>> {
        if self.n_predict == 0 {
            return Err(Error::Input("-n 0 allows no reply; -1 sets no limit".into()));
        }
        let config = Config::read(gguf)?;
        let checkpoints = if converses { self.ctx_checkpoints } else { 0 };
        let positions = self.context(&config, slots)?;
        let options = Options { checkpoints, leaves_file: converses, ..self.model.options(slots, positions) };
        warn_past_training(&config, positions);
        let (model, drafter) = tokenizer.prepare_during(|| {
            let drafter = self.drafter(gguf, tokenizer, options)?;
            Ok((self.open(gguf, options.with_drafts(drafter.longest()))?, drafter))
        })?;
        Ok(Scheduler::new(model, drafter))
    }

    fn open(&self, gguf: &Gguf, options: Options) -> Result<Model> {
        Model::load(gguf, self.model.device.open()?, options)
    }

    fn drafter(&self, target: &Gguf, tokenizer: &Tokenizer, options: Options) -> Result<Box<dyn Drafter>> {
        let DraftArgs { model_draft, spec_type, .. } = &self.draft;
        let types =
            if spec_type.is_empty() && model_draft.is_some() { &[SpecType::DraftSimple] } else { &spec_type[..] };
        if types.contains(&SpecType::DraftSimple) != model_draft.is_some() {
            return Err(Error::Input("-md and draft-simple in --spec-type need each other".into()));
        }
        let mut drafters: Vec<Box<dyn Drafter>> = Vec::new();
        for kind in types {
            match (kind, model_draft) {
                (SpecType::DraftSimple, Some(path)) => {
                    let gguf = Gguf::open(path)?;
                    let drafter = self.model_drafter(&gguf, &Config::read(target)?, tokenizer, options)?;
                    drafters.push(drafter);
                }
                (SpecType::NgramSimple, _) => drafters.push(self.ngram_drafter()?),
                _ => {}
            }
        }
        Ok(Box::new(Chain::new(drafters)))
    }

    fn ngram_drafter(&self) -> Result<Box<dyn Drafter>> {
        Ok(Box::new(NgramDrafter { longest: self.draft.spec_draft_n_max }))
    }

    fn model_drafter(
        &self,
        gguf: &Gguf,
        target: &Config,
        tokenizer: &Tokenizer,
        options: Options,
    ) -> Result<Box<dyn Drafter>> {
        let settings = DraftSettings {
            longest: self.draft.spec_draft_n_max,
            min_probability: self.draft.spec_draft_p_min,
            sampled: self.draft.spec_draft_sampling == DraftSampling::Probabilistic,
        };
        if !(0.0..=1.0).contains(&settings.min_probability) {
            return Err(Error::Input("--spec-draft-p-min must be from 0 to 1".into()));
        }
        let model = self.draft_model(gguf, tokenizer, options)?;
        Ok(Box::new(ModelDrafter::new(model, target.vocabulary, settings)))
    }

    fn draft_model(&self, gguf: &Gguf, tokenizer: &Tokenizer, options: Options) -> Result<Model> {
        if let Some(token) = Tokenizer::read(gguf)?.first_difference(tokenizer) {
            return Err(
                gguf.error(format_args!("it cannot draft for the model: their vocabularies differ at token {token}"))
            );
        }
        let options = Options { rollback: self.draft.spec_draft_n_max, ..options.with_drafts(0) };
        self.open(gguf, options)
    }
}
