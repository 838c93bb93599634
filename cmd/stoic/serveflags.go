package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/server"
	"github.com/stoic-llm/stoic/server/hosts"
)

// serveFlags are spelled as vLLM spells them, so that its command lines start.
type serveFlags struct {
	loadFlags
	lora   loraFlags
	server server.Config
	models []string
	names  []string
	host   string
	port   int

	certFile, keyFile string
	shutdownTimeout   time.Duration
	collector         *url.URL // of traces
	tokenizerRevision string

	// What parse finds: the hub id or folder of each model, and the flags without effect.
	sources, idle []string
}

func (f *serveFlags) register(flags *pflag.FlagSet) {
	f.port, f.shutdownTimeout = 8000, 25*time.Second
	flags.StringArrayVar(&f.models, "model", nil, "another way to give `MODEL`")
	flags.String("config", "", "YAML `file` of flags, as vLLM reads it; the command line outranks it")
	flags.StringVar(&f.host, "host", "127.0.0.1", "`address` to listen on; 0.0.0.0 for all")
	flags.Var(value(&f.port, "int", wholeNumber(0, math.MaxUint16)), "port", "port to listen on; 0 for any free one (default 8000)")
	flags.Var(value(&f.server.RootPath, "path", hosts.ParseRootPath), "root-path", "also answer under this prefix, for a proxy that passes it on, such as /llm")
	flags.StringArrayVar(&f.server.APIKeys, "api-key", nil, "`keys` that clients must send one of (default $STOIC_API_KEY or $VLLM_API_KEY)")
	flags.Var(value(&f.certFile, "file", fileName), "ssl-certfile", "serve HTTPS with this PEM certificate chain")
	flags.Var(value(&f.keyFile, "file", fileName), "ssl-keyfile", "its private key (default in the certificate's file)")
	flags.Func("allowed-origins", "`origins` whose web pages may call the API, or * for all (default none)", f.addOrigins)
	flags.StringArrayVar(&f.names, "served-model-name", nil, "`names` that clients call the model by (default MODEL)")
	f.loadFlags.register(flags)
	f.lora.register(flags)
	flags.BoolVar(&f.server.EnableAdminRoutes, "enable-admin-routes", false,
		"let clients with the key load new weights and adapters; keeps memory for a second copy of each model")
	flags.Var(value(&f.server.TemplateArgs, "json", parseTemplateArgs), "default-chat-template-kwargs",
		`variables for the chat template, unless a request sets them: '{"enable_thinking": false}'`)
	flags.Var(value(&f.server.Seed, "int", optional(parseSeed)), "seed",
		"requests without a seed get one from this and their order (default random)")

	positive := wholeNumber(1, math.MaxInt32)
	share := number("above 0 and at most 1", func(x float64) bool { return x > 0 && x <= 1 })
	flags.Var(value(&f.model.MaxNumSeqs, "int", positive), "max-num-seqs",
		"most sequences that run at once (default 256)")
	flags.Var(value(&f.model.MaxNumBatchedTokens, "tokens", parseCount), "max-num-batched-tokens",
		"most tokens in one step (default 512 on a CPU, 4096 on a GPU)")
	flags.Var(value(&f.model.KVCacheTokens, "tokens", parseCount), "kv-cache-tokens",
		"size of each model's cache (default by the memory at hand)")
	flags.Var(value(&f.model.MaxMambaCacheSize, "int", positive), "max-mamba-cache-size",
		"slots of recurrent state for each hybrid model (default by the memory at hand)")
	flags.Var(value(&f.model.MaxQueue, "int", positive), "max-queue",
		"most requests that may wait for each model (default 4096)")
	flags.Var(value(&f.server.MaxConnections, "int", positive), "max-connections",
		"most connections that may use the API (default 8192)")
	flags.Var(value(&f.server.RequestMemory, "size", parseSize), "request-memory",
		"what all requests may hold outside the caches, such as 512MiB (default 64MiB; 256MiB with pictures; 2GiB on a GPU)")
	flags.Func("rate-limit", "most `requests` for each API key, such as 10/s, 600/min or 5000/h (default no limit)", f.setRateLimit)
	flags.Var(value(&f.shutdownTimeout, "seconds", parseSeconds), "shutdown-timeout",
		"how long requests in flight may go on after SIGTERM (default 25)")
	flags.BoolFunc("enable-prefix-caching", "share the work on equal prefixes (the default)", f.setPrefixCaching(true))
	flags.BoolFunc("no-enable-prefix-caching", "compute every prompt afresh", f.setPrefixCaching(false))
	flags.Var(value(&f.model.KVEventsConfig, "json", orNone(parseObject)), "kv-events-config",
		`tell routers what the cache holds, tokens included: '{"enable_kv_cache_events": true, "endpoint": "tcp://*:5557"}'`)
	flags.Var(value(&f.engine.GPUMemoryUtilization, "share", share), "gpu-memory-utilization",
		"share of a GPU's memory to take (default 0.9)")
	flags.Var(value(&f.server.SSEKeepalive, "seconds", parseKeepalive), "sse-keepalive",
		"send an empty chunk on a stream silent this long; 0 is off (default 45)")
	flags.StringArrayVar(&f.server.AllowedMediaDomains, "allowed-media-domains", nil,
		"the only `hosts` to fetch pictures from, even at private addresses (default any public one)")
	flags.Var(value(&f.collector, "url", parseCollector), "otlp-traces-endpoint",
		"send a span for each request to this OpenTelemetry collector, such as grpc://localhost:4317 (default none)")
	flags.StringVar(&f.tokenizerRevision, "tokenizer-revision", "", "")
	flags.Lookup("tokenizer-revision").Hidden = true
	registerVLLMFlags(flags)
}

func (f *serveFlags) setPrefixCaching(enables bool) func(string) error {
	return func(text string) error {
		on, err := strconv.ParseBool(text)
		f.model.DisablePrefixCaching = on != enables
		return err
	}
}

// addOrigins takes vLLM's JSON list, or origins with commas between them.
func (f *serveFlags) addOrigins(text string) error {
	origins := strings.Split(text, ",")
	if strings.HasPrefix(strings.TrimSpace(text), "[") && json.Unmarshal([]byte(text), &origins) != nil {
		return errors.New(`want a JSON list such as '["https://app.example"]', or origins without brackets`)
	}
	for _, origin := range origins {
		origin = strings.TrimSpace(origin)
		if _, err := hosts.ParseOrigin(origin); err != nil {
			return err
		}
		f.server.AllowedOrigins = append(f.server.AllowedOrigins, origin)
	}
	return nil
}

// parseTemplateArgs leaves values as JSON, which keeps their keys in order.
func parseTemplateArgs(text string) (map[string]any, error) {
	var given map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &given) != nil {
		return nil, errors.New(`want a JSON object such as '{"enable_thinking": false}'`)
	}
	args := map[string]any{}
	for name, value := range given {
		args[name] = value
	}
	return args, nil
}

var ratePeriods = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
}

// setRateLimit wants a unit, since some servers count by the second and some by the minute.
func (f *serveFlags) setRateLimit(text string) error {
	count, unit, _ := strings.Cut(text, "/")
	limit, err := wholeNumber(1, math.MaxInt32)(count)
	if err != nil || ratePeriods[unit] == 0 {
		return errors.New("want a whole number of requests and a period, such as 10/s, 600/min or 5000/h")
	}
	f.server.RateLimit, f.server.RatePeriod = limit, ratePeriods[unit]
	return nil
}

// parse reads a command line and the file that it may name. Its error names every flag
// that is at fault, so that one round of edits mends them all.
func (f *serveFlags) parse(flags *pflag.FlagSet, args []string) error {
	line := scanArguments(flags, args)
	if line.last("help") != nil {
		return pflag.ErrHelp
	}
	if config := line.last("config"); config != nil {
		file, err := readConfigFile(flags, config.value)
		if err != nil {
			return fmt.Errorf("--config: %w", err)
		}
		line.inherit(file)
	}
	line.findModel()
	line.apply()

	var refusals []error
	f.idle, refusals = judgeVLLMFlags(flags)
	mistakes := slices.Concat(line.mistakes, refusals, f.check())
	if len(mistakes) == 0 {
		return f.resolve(flags.Name(), slices.Concat(f.models, line.models))
	}
	if len(mistakes) == 1 {
		return mistakes[0]
	}
	report := fmt.Sprintf("%d flags cannot be used:", len(mistakes))
	for i, mistake := range mistakes {
		report += fmt.Sprintf(" [%d] %v.", i+1, mistake)
	}
	return errors.New(report)
}

// check returns the mistakes that no flag's own parser sees.
func (f *serveFlags) check() (mistakes []error) {
	if isBlank(strings.Trim(f.host, "[]")) {
		mistakes = append(mistakes, errors.New("--host is empty; give an address, such as 127.0.0.1, or 0.0.0.0 for every interface"))
	}
	if slices.ContainsFunc(f.server.APIKeys, isBlank) {
		mistakes = append(mistakes, errors.New("--api-key is empty; give a key, or leave the flag out to need none"))
	}
	for _, host := range f.server.AllowedMediaDomains {
		if err := hosts.Check(host); err != nil {
			mistakes = append(mistakes, fmt.Errorf("--allowed-media-domains: %w", err))
		}
	}
	if f.model.Tokenizer == "" && f.tokenizerRevision != "" && f.tokenizerRevision != f.revision {
		mistakes = append(mistakes, errors.New("--tokenizer-revision must equal --revision, unless --tokenizer gives the tokenizer's hub id"))
	}
	return mistakes
}

// resolve completes f.sources, and f.server but for the loaded models.
func (f *serveFlags) resolve(command string, args []string) error {
	switch {
	case len(args) == 0:
		return fmt.Errorf("%s needs a MODEL, a hub id, a folder or a GGUF file; see stoic %[1]s --help", command)
	case len(args) > 1 && len(f.names) > 0:
		return errors.New("--served-model-name names one model; with several, write each as NAME=MODEL")
	}
	if key := cmp.Or(os.Getenv("STOIC_API_KEY"), os.Getenv("VLLM_API_KEY")); key != "" && len(f.server.APIKeys) == 0 {
		f.server.APIKeys = []string{key}
	}
	if _, err := os.Stat(f.model.Tokenizer); err != nil && f.model.Tokenizer != "" && f.tokenizerRevision != "" {
		f.model.Tokenizer = "hf.co/" + f.model.Tokenizer + "/tree/" + url.PathEscape(f.tokenizerRevision)
	}

	taken := map[string]bool{}
	for _, arg := range args {
		names, source := f.names, arg
		if name, rest, ok := cutName(arg); ok {
			names, source = append([]string{name}, names...), rest
		} else if len(names) == 0 {
			names = []string{arg}
		}
		for _, name := range names {
			if isBlank(name) {
				return errors.New("a model's name is empty")
			}
			if taken[name] {
				return fmt.Errorf("the name %q is given twice; tell models apart with NAME=MODEL", name)
			}
			taken[name] = true
		}
		f.server.Models = append(f.server.Models, server.Model{Names: names})
		f.sources = append(f.sources, source)
	}
	f.model.ReserveForUpdates = f.server.EnableAdminRoutes
	return f.lora.resolve(&f.model, f.server.Models, f.sources)
}

// urlWithQuery matches a URL whose first "=" is in its query, as in ?download=true.
var urlWithQuery = regexp.MustCompile(`^[^=]*/[^=]*\?`)

// cutName splits NAME=MODEL, but not a URL, or a path such as runs/step=100.
func cutName(arg string) (name, model string, ok bool) {
	if _, err := os.Stat(arg); err == nil || strings.IndexAny(arg, `./\~`) == 0 || urlWithQuery.MatchString(arg) {
		return "", "", false
	}
	return strings.Cut(arg, "=")
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
