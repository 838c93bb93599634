package retrieval

import (
	"encoding/binary"
	"math"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/options"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

type wireEmbedding struct {
	Object    string `json:"object"`
	Index     int    `json:"index"`
	Embedding any    `json:"embedding"` // []float32, or []byte, which becomes base64
}

func (a api) serveEmbeddings(x *transport.Exchange) error {
	var req engine.EmbedRequest
	var base64 bool
	model, err := a.readBody(x, func(body fields.Object) { req, base64 = readEmbeddings(body) })
	if err != nil {
		return err
	}
	embeddings, tokens, err := a.service.Embed(x, model, req)
	if err != nil {
		return err
	}
	x.ReleaseBody()
	head := newHead("embd-"+x.ID, model, tokens)
	head.Object, head.Created = "list", x.Arrived.Unix()
	x.SendJSONPieces(withList(head, "data", len(embeddings), func(i int) any {
		if base64 {
			return wireEmbedding{"embedding", i, littleEndian(embeddings[i].Vector)}
		}
		return wireEmbedding{"embedding", i, embeddings[i].Vector}
	}))
	return nil
}

func readEmbeddings(o fields.Object) (req engine.EmbedRequest, base64 bool) {
	o.RefuseUnless("messages", "send the texts as input")
	o.RefuseUnless("instruction", "write it into each text", `""`)
	o.RefuseUnless("chat_template_kwargs", "if it holds an instruction, write it into each text", "{}")
	o.RefuseUnless("embed_dtype", "vectors are float32", `"float32"`)
	o.RefuseUnless("endianness", "base64 holds little-endian numbers", `"little"`, `"native"`)
	o.RefuseUnless("encoding_format", "use float or base64", `"float"`, `"base64"`)
	req = engine.EmbedRequest{
		BarePrompt: !o.Flag("add_special_tokens", true),
		Dimensions: readCount(o, "dimensions", "at least 1"),
		Raw:        !o.Flag("use_activation", o.Flag("normalize", true)),
		Truncate:   readTruncation(o),
		CacheSalt:  options.CacheSalt(o),

		TruncationSide: o.Text("truncation_side"),
	}
	req.Texts, req.Tokens = readInput(o)
	return req, o.Text("encoding_format") == "base64"
}

func readInput(o fields.Object) (texts []string, tokens [][]int) {
	const want = "a string, a list of token ids, a list of strings, or a list of lists of token ids"
	o.Require("input")
	if text, ok := fields.AsText(o.Raw("input")); ok {
		return []string{text}, nil
	}
	if ids, _ := fields.AsTokenIDs(o.Raw("input")); len(ids) > 0 {
		return nil, [][]int{ids}
	}
	for _, item := range o.List("input", want, maxTexts) {
		if text, ok := fields.AsText(item); ok {
			texts = append(texts, text)
		} else if ids, ok := fields.AsTokenIDs(item); ok {
			tokens = append(tokens, ids)
		} else {
			o.MustBe("input", want)
		}
	}
	return texts, tokens
}

func littleEndian(vector []float32) []byte {
	data := make([]byte, 0, 4*len(vector))
	for _, x := range vector {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return data
}
