package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// vllmSpellings are vLLM's other names for flags.
var vllmSpellings = map[string]string{
	"-h": "--help", "-q": "--quantization", "-O": "--optimization-level", "-n": "--nnodes", "-r": "--node-rank",
	"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size", "-dp": "--data-parallel-size",
	"-dpl": "--data-parallel-size-local", "-dcp": "--decode-context-parallel-size", "-pcp": "--prefill-context-parallel-size",
	"-ep": "--enable-expert-parallel", "-asc": "--api-server-count",
	"-dpa": "--data-parallel-address", "-dpp": "--data-parallel-rpc-port", "-dpb": "--data-parallel-backend",
	"-sc": "--speculative-config", "-cc": "--compilation-config", "-ac": "--attention-config",

	"--device-memory-utilization": "--gpu-memory-utilization",
	"--sse-keep-alive-interval":   "--sse-keepalive",
	"--spec-method":               "--speculative-config.method",
	"--spec-model":                "--speculative-config.model",
	"--spec-tokens":               "--speculative-config.num_speculative_tokens",
}

// vllmFlags are the flags of vLLM, past and present, that Stoic does not act on. Each is
// a switch, an option with one value, or a list of values.
//
// A group without a reason is always accepted. In the others, a switch must be off, and an
// option must be empty or have one of the values after its "=". NAME.KEY stands for a key
// in an option's JSON, and * for any value.
var vllmFlags = []struct{ reason, switches, options, lists string }{
	{ // What Stoic always does, or does whenever a request asks.
		switches: `async-scheduling enable-chunked-prefill enable-auto-tool-choice enable-reasoning enable-request-id-headers
			enable-prompt-tokens-details trust-remote-code disable-fastapi-docs use-tqdm-on-load`,
		options: `tool-call-parser guided-decoding-backend code-revision`,
	},
	{ // Logs and metrics, of which Stoic has its own.
		switches: `disable-log-stats disable-log-requests enable-log-requests disable-uvicorn-access-log log-error-stack enable-log-deltas
			aggregate-engine-logging enable-logging-iteration-details fail-on-environ-validation enable-offline-docs
			cudagraph-metrics enable-mfu-metrics kv-cache-metrics enable-layerwise-nvtx-tracing ray-workers-use-nsight jit-monitor-verbose`,
		options: `uvicorn-log-level max-log-len disable-access-log-for-endpoints show-hidden-metrics-for-version
			kv-cache-metrics-sample jit-monitor-mode watchdog-config`,
		lists: `collect-detailed-traces`,
	},
	{ // The tuning of vLLM's own machinery, which no client can see.
		switches: `enforce-eager disable-custom-all-reduce disable-cascade-attn disable-async-output-proc disable-frontend-multiprocessing
			use-v2-block-manager multi-step-stream-outputs disable-hybrid-kv-cache-manager disable-chunked-mm-input scheduler-reserve-full-isl
			disable-mm-preprocessor-cache skip-mm-profiling enable-expert-parallel enable-flashinfer-autotune enable-cumem-allocator
			allow-deprecated-quantization fully-sharded-loras specialize-active-lora long-prefill-token-threshold-adaptive
			disable-nccl-for-dp-synchronization enable-batch-sharded-sampling enable-ep-weight-filter enable-shm-tensor-arena dcp-q-replicate
			kv-sharing-fast-prefill swa-bounded-replay use-replayssm enable-mamba-shared-prefix-checkpoint enable-flash-late-interaction
			use-fp64-gumbel monokernel mm-device-do-normalize
			enable-prefill-hold enable-extensible-kv-cache release-weight-page-cache shuffle-safetensors-files`,
		options: `swap-space preemption-mode num-scheduler-steps scheduler-delay-factor stream-interval watermark max-num-partial-prefills
			max-long-partial-prefills long-prefill-token-threshold prefix-caching-hash-algo
			optimization-level performance-mode compilation-config kernel-config attention-config attention-backend moe-backend linear-backend
			all2all-backend max-seq-len-to-capture max-cudagraph-capture-size mamba-backend mamba-cache-mode gdn-prefill-backend
			distributed-executor-backend distributed-timeout-seconds data-parallel-backend api-server-count renderer-num-workers tokenizer-pool-size
			max-parallel-loading-workers safetensors-load-strategy model-loader-extra-config
			mm-processor-cache-gb mm-processor-cache-type mm-encoder-tp-mode mm-encoder-attn-backend
			max-cpu-loras lora-dtype
			master-addr master-port data-parallel-address data-parallel-rpc-port dp-sync-interval cpu-distributed-timeout-seconds
			dcp-comm-backend dcp-kv-cache-interleave-size cp-kv-cache-interleave-size expert-placement-strategy eplb-config ubatch-size
			dbo-decode-token-threshold dbo-prefill-token-threshold prefill-schedule-interval prefix-match-unit prefix-cache-retention-interval
			kv-offloading-backend offload-backend sleep-mode-backend mamba-block-size mamba-ssu-algorithm kda-prefill-backend kda-decode-backend
			ir-op-priority sparse-indexer-topk-backend pt-load-map-location safetensors-prefetch-block-size safetensors-prefetch-num-threads
			mm-hasher-algorithm mm-processor-device mm-tensor-ipc mm-shm-cache-max-object-size-mb h11-max-header-count h11-max-incomplete-event-size
			async-scheduling-depth cache-aware-admission-threshold cache-aware-admission-window prefill-hold-max-wait prefill-hold-ttft-weight
			encoder-cache-size mamba-prefill-backend all2all-timeout-seconds pp-microbatch-min-tokens`,
		lists: `cudagraph-capture-sizes cuda-graph-sizes ignore-patterns`,
	},
	{
		reason: "a model is split by --tensor-parallel-size alone, on one machine; for more, run replicas",
		options: `data-parallel-size=1 data-parallel-size-local=1 data-parallel-rank=0
			decode-context-parallel-size=1 prefill-context-parallel-size=1 nnodes=1 node-rank=0`,
		switches: `headless data-parallel-external-lb data-parallel-hybrid-lb enable-eplb enable-dbo`,
	},
	{reason: "a page of the cache holds 16 tokens", options: `block-size=16`},
	{
		reason:   "the cache is kept in float16",
		options:  `kv-cache-dtype=auto,float16 mamba-cache-dtype=auto mamba-ssm-cache-dtype=auto`,
		switches: `calculate-kv-scales`,
	},
	{reason: "size the cache with --kv-cache-tokens", options: `num-gpu-blocks-override kv-cache-memory-bytes`},
	{reason: "bound the queue with --max-queue", options: `max-num-queued-reqs max-num-queued-tokens`},
	{
		reason:   "weights and cache stay on the device",
		options:  `cpu-offload-gb=0,0.0 offload-group-size=0 kv-offloading-size kv-transfer-config`,
		switches: `enable-sleep-mode`,
	},
	{reason: "requests have no priorities", options: `scheduling-policy=fcfs`},
	{
		reason:  "a model's own files say whether it generates, embeds or reranks, and how it pools",
		options: `task=auto,generate,embed,score runner=auto,generate,pooling convert=auto,none pooler-config`,
	},
	{
		reason:   "a model is read as its Hugging Face or GGUF files describe it; edit config.json to change it",
		options:  `model-impl=auto,vllm config-format=auto,hf tokenizer-mode=auto,hf,slow hf-config-path hf-overrides rope-scaling rope-theta`,
		switches: `skip-tokenizer-init disable-sliding-window`,
	},
	{reason: "put the token in the variable HF_TOKEN", options: `hf-token`},
	{
		reason:  "Stoic runs no Python",
		options: `worker-cls=auto worker-extension-cls scheduler-cls middleware tool-parser-plugin reasoning-parser-plugin io-processor-plugin`,
		lists:   `logits-processors`,
	},
	{reason: "a token has up to 20 alternatives", options: `max-logprobs=20`},
	{reason: "each request asks for that itself", switches: `return-tokens-as-token-ids enable-force-include-usage`},
	{
		reason:   "the server's own chat template decides how messages are written",
		options:  `chat-template-content-format=auto response-role=assistant`,
		switches: `trust-request-chat-template exclude-tools-when-tool-choice-none`,
	},
	{
		reason:  "structured outputs have no settings",
		options: `structured-outputs-config.backend=* structured-outputs-config.reasoning_parser=*`,
	},
	{
		reason:   "a request may hold text and up to 32 pictures, as data or by URL",
		options:  `limit-mm-per-prompt.image=32 limit-mm-per-prompt.video=0 limit-mm-per-prompt.audio=0 allowed-local-media-path media-io-kwargs`,
		switches: `language-model-only enable-prompt-embeds enable-mm-embeds`,
	},
	{
		reason:   "CORS allows every method and header, and no credentials",
		options:  `allowed-methods=["*"] allowed-headers=["*"]`,
		switches: `allow-credentials`,
	},
	{
		reason:   "TLS has no settings but its certificate and key, which are read once",
		options:  `ssl-cert-reqs=0 ssl-ca-certs ssl-ciphers`,
		switches: `enable-ssl-refresh`,
	},
	{reason: "the server speaks HTTP on --host and --port", options: `uds`, switches: `grpc`},
	{reason: "use --log-level and --log-format", options: `log-config-file`},
	{reason: "no reply is ever logged", switches: `enable-log-outputs`},
	{reason: "limit a step with --max-num-seqs and --max-num-batched-tokens", options: `max-num-active-seqs max-num-scheduled-tokens`},
	{reason: "choose cards with CUDA_VISIBLE_DEVICES, and cores with numactl", options: `device-ids`, switches: `numa-bind`},
	{
		reason: "Stoic has no such feature",
		switches: `enable-server-load-tracking enable-tokenizer-info-endpoint enable-per-request-metrics enable-return-routed-experts
			return-sampling-mask enable-trace-replay enable-fault-tolerance enable-elastic-ep enable-scale-out tokens-only
			mm-encoder-only interleave-mm-strings trust-request-mm-kwargs`,
		options: `additional-config quantization-config reasoning-config reasoning-effort-map profiler-config watermark-config
			weight-transfer-config ec-transfer-config tool-server tool-strict-level custom-histogram-buckets fingerprint-mode=full
			fingerprint-value grpc-port video-pruning-rate`,
	},
}

const vllmOptionType, vllmListType = "vllmOption", "vllmList"

// vllmFlag is one of vllmFlags, with the last value that it was given.
type vllmFlag struct {
	kind, reason, given string
	// accepted has the values of the flag itself under "", and those of each key in its JSON.
	accepted map[string][]string
}

func (f *vllmFlag) Type() string          { return f.kind }
func (f *vllmFlag) String() string        { return f.given }
func (f *vllmFlag) Set(text string) error { f.given = text; return nil }

// registerVLLMFlags declares vllmFlags, and leaves them out of the help.
func registerVLLMFlags(flags *pflag.FlagSet) {
	for _, group := range vllmFlags {
		for kind, entries := range map[string]string{"bool": group.switches, vllmOptionType: group.options, vllmListType: group.lists} {
			for entry := range strings.FieldsSeq(entries) {
				path, values, limited := strings.Cut(entry, "=")
				name, key, _ := strings.Cut(path, ".")
				if key == "" || flags.Lookup(name) == nil {
					flags.Var(&vllmFlag{kind: kind, reason: group.reason, accepted: map[string][]string{}}, name, "")
				}
				flag := flags.Lookup(name)
				flag.Hidden = true
				if kind == "bool" {
					flag.NoOptDefVal = "true"
				}
				if limited {
					flag.Value.(*vllmFlag).accepted[key] = strings.Split(values, ",")
				}
			}
		}
	}
}

// judgeVLLMFlags sorts the vllmFlags that were given into the harmless ones, and those that
// ask for what Stoic cannot do.
func judgeVLLMFlags(flags *pflag.FlagSet) (idle []string, refusals []error) {
	flags.Visit(func(flag *pflag.Flag) {
		f, ok := flag.Value.(*vllmFlag)
		if !ok {
			return
		}
		if err := f.judge("--" + flag.Name); err != nil {
			refusals = append(refusals, err)
		} else {
			idle = append(idle, "--"+flag.Name)
		}
	})
	return idle, refusals
}

// judge never quotes the value, which may be a token.
func (f *vllmFlag) judge(name string) error {
	check := func(key, given string) error {
		name, accepted := strings.TrimSuffix(name+"."+key, "."), f.accepted[key]
		switch {
		case slices.Contains(accepted, given) || slices.Contains(accepted, "*"):
			return nil
		case len(accepted) > 0:
			return fmt.Errorf("%s must be %s: %s", name, strings.Join(accepted, " or "), f.reason)
		}
		return fmt.Errorf("%s must be left out: %s", name, f.reason)
	}
	switch {
	case f.reason == "" || isNone(f.given) || f.kind == "bool" && f.given == "false":
		return nil
	case json.Valid([]byte(f.given)) && strings.HasPrefix(strings.TrimSpace(f.given), "{") && f.accepted[""] == nil:
		return eachKey(f.given, check)
	}
	return check("", f.given)
}
