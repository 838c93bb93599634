package server

import (
	"cmp"
	"context"

	"github.com/stoic-llm/stoic/engine"
)

type tokenizeReply struct {
	Count       int      `json:"count"`
	MaxModelLen int      `json:"max_model_len"`
	Tokens      []int    `json:"tokens"`
	TokenStrs   []string `json:"token_strs"`
}

func readTokenize(o object) (p params, spell bool) {
	var req engine.Request
	refuseUnsupported(o)
	switch {
	case o.has("prompt") == o.has("messages"):
		o.fail(badRequest("prompt", "give one of prompt and messages"))
	case o.has("messages"):
		readConversation(o, &p, &req)
	default:
		refuseTools(o)
		req.Prompt = o.text("prompt")
		req.BarePrompt = !o.flag("add_special_tokens", true)
	}
	p.prompts = []engine.Request{req}
	return p, o.flag("return_token_strs", false)
}

func (s *Server) serveTokenize(c *call) error {
	body, err := s.readBody(c)
	if err != nil {
		return err
	}
	p, spell := readTokenize(body)
	req := p.prompts[0]
	s.addTemplateDefaults(req)
	model, err := s.modelFor(c, body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(s.base)
	defer cancel(nil)
	defer c.conn.watch(func() { cancel(errClientLeft) })()
	release, err := s.attach(ctx, c, model, req, p.pictures)
	if err != nil {
		return p.renamed.apply(err)
	}
	defer release()
	tokens, err := model.Tokenize(ctx, req)
	if err != nil {
		return cmp.Or(context.Cause(ctx), p.renamed.apply(err))
	}
	// Appending to an empty list keeps no tokens from being written as null.
	reply := tokenizeReply{Count: len(tokens), MaxModelLen: model.Info().MaxModelLen, Tokens: append([]int{}, tokens...)}
	if spell {
		spellings, err := model.Spellings(tokens)
		if err != nil {
			return err
		}
		reply.TokenStrs = append([]string{}, spellings...)
	}
	return c.sendJSON(reply)
}

func (s *Server) serveDetokenize(c *call) error {
	body, err := s.readBody(c)
	if err != nil {
		return err
	}
	body.require("tokens")
	tokens := body.tokenIDs("tokens")
	model, err := s.modelFor(c, body)
	if err != nil {
		return err
	}
	text, err := model.Detokenize(tokens)
	if err != nil {
		return err
	}
	return c.sendJSON(map[string]string{"prompt": text})
}
