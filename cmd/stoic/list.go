package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
	"github.com/stoic-llm/stoic/models/lora"
)

func (a *app) listCommand() *cobra.Command {
	var cacheDir string
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the models in the Hugging Face cache",
		Long: "List the models in the Hugging Face cache, which other programs share. STATUS is ready, adapter (for --lora-modules), unusable\n" +
			"(stoic serve says why), or incomplete (stoic pull fetches the rest).",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cached, err := hub.List(cacheDir)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(a.out, 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "NAME\tREVISION\tSIZE\tMODIFIED\tSTATUS")
			for _, model := range cached {
				modified := "-"
				if !model.Modified.IsZero() {
					modified = model.Modified.Format("2006-01-02")
				}
				fmt.Fprintf(table, "%s\t%s\t% .1f\t%s\t%s\n",
					printable(model.Name), revisionsOf(model), decor.SizeB1000(model.Bytes), modified, statusOf(model))
			}
			return table.Flush()
		},
	}
	registerDownloadDir(cmd.Flags(), &cacheDir)
	return cmd
}

func revisionsOf(model hub.Cached) string {
	return printable(cmp.Or(strings.Join(model.Revisions, ","), "-"))
}

func statusOf(model hub.Cached) string {
	switch {
	case model.Path == "":
		return "incomplete"
	case model.Adapter && lora.Check(model.Path) == nil:
		return "adapter"
	case model.Adapter || models.Check(model.Path) != nil:
		return "unusable"
	}
	return "ready"
}
