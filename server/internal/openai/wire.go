package openai

// These are the shapes of a completion and of an error. A field of type any may be
// absent (nil), null (the variable of that name) or hold a value; clients tell the
// three apart. A list or text that may be long is also of type any, so that it can be
// made in pieces.

// wireHead is what a reply, and each chunk of a stream, starts with.
type wireHead struct {
	ID          text   `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Model       text   `json:"model"`
	Fingerprint text   `json:"system_fingerprint"`
	Seed        *int64 `json:"seed,omitzero"` // unless the prompts' seeds differ
	Now         text   `json:"now,omitzero"`
}

// wireReply is a reply, or a chunk, of either route.
type wireReply struct {
	wireHead
	PromptTokenIDs any `json:"prompt_token_ids,omitzero"` // []int, in chat
	PromptLogprobs any `json:"prompt_logprobs,omitzero"`  // []*rankedTokens, in chat
	Choices        any `json:"choices"`                   // a list of wireChatChoice or wireTextChoice
	Usage          any `json:"usage,omitzero"`            // wireUsage
}

type wireUsage struct {
	Prompt            int                    `json:"prompt_tokens"`
	Completion        int                    `json:"completion_tokens"`
	Total             int                    `json:"total_tokens"`
	PromptDetails     *wirePromptDetails     `json:"prompt_tokens_details,omitzero"`
	CompletionDetails *wireCompletionDetails `json:"completion_tokens_details,omitzero"`
}

type wirePromptDetails struct {
	Cached int `json:"cached_tokens"`
}

type wireCompletionDetails struct {
	Reasoning int `json:"reasoning_tokens"`
}

type wireChatChoice struct {
	Index    int               `json:"index"`
	Message  *wireMessage      `json:"message,omitzero"`
	Delta    *wireMessage      `json:"delta,omitzero"`
	Logprobs *wireChatLogprobs `json:"logprobs"`
	Finish   textOrNull        `json:"finish_reason"`
	TokenIDs any               `json:"token_ids,omitzero"` // []int
}

type wireMessage struct {
	Role    string `json:"role,omitzero"`
	Content any    `json:"content,omitzero"` // text
	// Some clients look for the reasoning under one name, and some under the other.
	ReasoningContent *text          `json:"reasoning_content,omitzero"`
	Reasoning        *text          `json:"reasoning,omitzero"`
	ToolCalls        []wireToolCall `json:"tool_calls,omitzero"`
	Refusal          any            `json:"refusal,omitzero"` // never more than null
}

type wireToolCall struct {
	Index    *int         `json:"index,omitzero"` // in a delta
	ID       text         `json:"id,omitzero"`
	Type     string       `json:"type,omitzero"`
	Function wireFunction `json:"function"`
}

type wireFunction struct {
	Name      *text `json:"name,omitzero"`
	Arguments text  `json:"arguments"`
}

type wireChatLogprobs struct {
	Content any `json:"content"` // []wireChosenToken
	Refusal any `json:"refusal"` // always null
}

type wireChosenToken struct {
	wireToken
	Top []wireToken `json:"top_logprobs"`
}

type wireToken struct {
	Token   text    `json:"token"`
	Logprob logprob `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

type wireTextChoice struct {
	Index          int               `json:"index"`
	Text           any               `json:"text"` // text
	Logprobs       *wireTextLogprobs `json:"logprobs"`
	Finish         textOrNull        `json:"finish_reason"`
	Seed           *int64            `json:"seed,omitzero"`             // if the reply has none
	PromptTokenIDs any               `json:"prompt_token_ids,omitzero"` // []int
	PromptLogprobs any               `json:"prompt_logprobs,omitzero"`  // []*rankedTokens
	TokenIDs       any               `json:"token_ids,omitzero"`        // []int
}

// wireTextLogprobs has an item in each list for each token. The first token of an
// echoed prompt has no logprob, nor have those up to logprob_start_len, so each has two nulls.
type wireTextLogprobs struct {
	Tokens        any `json:"tokens"`         // []text
	TokenLogprobs any `json:"token_logprobs"` // []*logprob
	TopLogprobs   any `json:"top_logprobs"`   // []*alternatives
	TextOffset    any `json:"text_offset"`    // []int32
}

type wireFailure struct {
	Error wireError `json:"error"`
}

type wireError struct {
	Message text       `json:"message"`
	Type    string     `json:"type"`
	Param   textOrNull `json:"param"`
	Code    textOrNull `json:"code"`
}
