package engine

import (
	"context"

	"github.com/stoic-llm/stoic/engine/internal/kvevents"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/models"
)

// startLoop starts the goroutine that runs m's steps on a network that has been loaded.
func (m *Model) startLoop(ctx context.Context, opened *models.Model, network *loop.Network, drafter loop.Drafter, events *kvevents.Publisher) {
	e, speculation := m.engine, loop.Speculation{Drafter: drafter, MaxTokens: m.info.SpeculativeTokens}
	m.loop = loop.Start(network, loop.Config{
		Padding: m.vocabulary - m.spelled, PrefixCaching: m.info.PrefixCaching, MaxQueue: m.info.MaxQueue, Speculation: speculation, Events: events,
		Costs: e.device.Costs(&opened.Layout), Share: e.deviceTime.Join(), StuckAfter: e.device.StuckAfter, Hooks: seam.From(ctx), Logger: logqueue.Wrap(e.logger),
	})
}
