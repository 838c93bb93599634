package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
)

func (a *app) pullCommand() *cobra.Command {
	from, opts := hub.Options{Verify: true}, models.Options{}
	cmd := &cobra.Command{
		Use:   "pull MODEL",
		Short: "Download a model into the Hugging Face cache, and print its folder or GGUF file",
		Long: "Download a model into the Hugging Face cache, and print its folder or GGUF file. MODEL is a hub id or URL, of a model or a LoRA adapter.\n" +
			"A model that could not be served is refused before its weights are fetched. Cached files that are damaged are replaced.",
		Example: "  stoic pull HuggingFaceTB/SmolLM2-135M-Instruct\n  stoic pull hf.co/OWNER/NAME-GGUF:Q4_K_M",
		Args:    oneModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			from.Progress, from.Logger = a.console.showProgress, a.log
			path, _, err := models.Find(cmd.Context(), args[0], from, opts)
			if errors.Is(err, hub.ErrAdapter) {
				path, err = pullAdapter(cmd.Context(), args[0], from)
			}
			a.console.endProgress()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.out, path)
			return err
		},
	}
	registerRevision(cmd.Flags(), &from.Revision)
	registerDownloadDir(cmd.Flags(), &from.CacheDir)
	cmd.Flags().StringVar(&opts.Tokenizer, "tokenizer", "", "`folder` or hub id of the tokenizer that the model will be served with (default its own)")
	cmd.Flags().Var(value(&opts.ChatTemplate, "template", readTemplate), "chat-template",
		"Jinja source, or a file of it, that the model will be served with (default its own)")
	return cmd
}

func pullAdapter(ctx context.Context, name string, from hub.Options) (dir string, err error) {
	adapter, err := models.ReadAdapter(ctx, name, from)
	if err != nil {
		return "", err
	}
	return adapter.Dir, nil
}

func registerDownloadDir(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "download-dir", "", "`folder` of the model cache (default Hugging Face's, as HF_HOME and HF_HUB_CACHE place it)")
}
