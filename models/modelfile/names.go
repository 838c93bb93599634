package modelfile

// The files that hold a vocabulary, of which a folder needs the first, the second, or
// the last two.
const (
	Tokenizer     = "tokenizer.json"
	SentencePiece = "tokenizer.model"
	Vocabulary    = "vocab.json"
	Merges        = "merges.txt"
)

const (
	// TokenizerConfig names a tokenizer's class and its special tokens.
	TokenizerConfig = "tokenizer_config.json"
	// AddedTokens is where older tokenizers keep the tokens that were added to them.
	AddedTokens = "added_tokens.json"
	// Templates is the folder of a model's named chat templates.
	Templates = "additional_chat_templates"
)

// QuantizationFiles are where older versions of AutoGPTQ, AutoAWQ and ModelOpt, in that order, say how they quantised a model.
var QuantizationFiles = []string{"quantize_config.json", "quant_config.json", "hf_quant_config.json"}

// TextFiles are all the files that a tokenizer and its chat templates are read from,
// where there is a tokenizer.json. OlderTextFiles are read too where there is none.
var (
	TextFiles = []string{
		Tokenizer, TokenizerConfig, "special_tokens_map.json",
		"chat_template.jinja", "chat_template.json", Templates + "/default.jinja", Templates + "/tool_use.jinja",
	}
	OlderTextFiles = []string{SentencePiece, Vocabulary, Merges, AddedTokens}
)

// The files in which sentence-transformers describes a model that embeds or reranks.
const (
	Modules             = "modules.json"
	SentenceModel       = "config_sentence_transformers.json"
	SentenceTransformer = "sentence_bert_config.json"
)

// RetrievalFiles are those, and the configs of the supported modules where it saves them.
var RetrievalFiles = []string{Modules, SentenceModel, SentenceTransformer, "1_Pooling/config.json", "1_LogitScore/config.json"}
