package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server"
	"github.com/stoic-llm/stoic/server/loading"
	"github.com/stoic-llm/stoic/server/version"
)

// stepGrace is how long a step in progress may delay the exit. With the default
// --shutdown-timeout, that comes before the 30 s after which Kubernetes kills a pod.
const stepGrace = 3 * time.Second

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [NAME=]MODEL...",
		Short: "Serve models over the OpenAI API",
		Long: "Serve models over the OpenAI API. MODEL is a hub id, a folder or a GGUF file, and NAME is what clients call it.\n" +
			"After an id or a folder, a tag such as :Q4_K_M picks one of its GGUF files.\n" +
			"Flags of vLLM that are not listed here are accepted if they ask for nothing that Stoic lacks.",
		Example: "  stoic serve HuggingFaceTB/SmolLM2-135M-Instruct\n" +
			"  stoic serve --config vllm.yaml\n" +
			"  stoic serve small=./smol large=./llama --port 9000",
		DisableFlagParsing: true, // f.parse reads what Python's argparse does
		RunE: func(cmd *cobra.Command, args []string) error {
			err := f.parse(cmd.Flags(), args)
			if errors.Is(err, pflag.ErrHelp) {
				return cmd.Help()
			}
			a.startQueuedLog(f.log)
			if err != nil {
				return err
			}
			if len(f.idle) > 0 {
				a.log.Info("these flags have no effect here", "flags", strings.Join(f.idle, " "))
			}
			return a.serve(cmd.Context(), &f)
		},
	}
	cmd.Flags().SortFlags = false
	f.register(cmd.Flags())
	return cmd
}

func (a *app) serve(ctx context.Context, f *serveFlags) error {
	secure, err := loadTLS(f.certFile, f.keyFile)
	if err != nil {
		return err
	}
	port, address, err := listen(f.host, f.port)
	if err != nil {
		return err
	}
	defer port.Close()
	listener, url := net.Listener(port), "http://"+address
	if secure != nil {
		listener, url = tls.NewListener(port, secure), "https://"+address
	}
	handOver := loading.Answer(listener, port.SetDeadline)
	defer handOver()

	eng, err := a.startEngine(&f.loadFlags)
	if err != nil {
		return err
	}
	// Each of these has a time limit, and they run together so that the limits do not add up.
	closers := []func(){func() { a.closeWithin(stepGrace, eng) }}
	defer func() {
		var closing sync.WaitGroup
		for _, closer := range closers {
			closing.Go(closer)
		}
		closing.Wait()
	}()
	if f.collector != nil {
		traces, err := a.startTraces(ctx, f.collector)
		if err != nil {
			return err
		}
		f.server.TracerProvider, closers = traces, append(closers, func() { a.stopTraces(traces) })
	}

	names, err := a.loadServed(ctx, eng, f)
	if err != nil {
		return err
	}
	srv, err := server.New(f.server)
	if err != nil {
		return err
	}

	handOver()
	served := make(chan error, 1)
	go func() { served <- srv.Serve(listener) }()
	a.log.Info("ready", "url", url, "models", strings.Join(names, ","), "version", version.String())
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}

	a.log.Info("shutting down when the requests in flight end; a second signal stops at once")
	grace, cancel := context.WithTimeout(context.Background(), f.shutdownTimeout)
	defer cancel()
	if err = srv.Shutdown(grace); errors.Is(err, context.DeadlineExceeded) {
		a.log.Warn("requests were cut off", "after", f.shutdownTimeout)
		return nil
	}
	return err
}

// loadServed completes f.server with the models and their adapters, and returns the models' names.
func (a *app) loadServed(ctx context.Context, eng *engine.Engine, f *serveFlags) ([]string, error) {
	loaded, err := a.loadModels(ctx, eng, &f.loadFlags, f.sources...)
	if err != nil {
		return nil, err
	}
	var names []string
	for i, model := range loaded {
		f.server.Models[i].Model = model
		name, info := f.server.Models[i].Names[0], model.Info()
		names = append(names, name)
		a.log.Info("loaded", "model", name, "device", info.Device, "threads", eng.Threads(),
			"max_model_len", info.MaxModelLen, "kv_cache_tokens", info.KVCacheTokens, "fingerprint", info.Fingerprint)
		if err := a.loadAdapters(ctx, &f.lora, &f.server.Models[i]); err != nil {
			return nil, err
		}
	}
	f.server.Logger = a.log
	return names, nil
}

// closeWithin gives up on an engine that is still in a step, which may be stuck.
func (a *app) closeWithin(patience time.Duration, eng io.Closer) {
	if !finishWithin(patience, func() { eng.Close() }) {
		a.log.Warn("exiting in the middle of a step")
	}
}

// listen binds the port, and returns the address that clients use.
func listen(host string, port int) (*net.TCPListener, string, error) {
	host = strings.Trim(host, "[]")
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := net.Listen("tcp", address)
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, "", fmt.Errorf("cannot listen on %s: %w; choose another --host or --port", address, err)
	}
	bound := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	return listener.(*net.TCPListener), net.JoinHostPort(host, bound), nil
}
