package engine

import (
	"errors"

	"github.com/stoic-llm/stoic/engine/internal/kvevents"
	"github.com/stoic-llm/stoic/engine/logqueue"
)

// checkEvents refuses a bad [ModelConfig.KVEventsConfig] before anything is downloaded.
func checkEvents(sources []Source) error {
	taken := map[kvevents.Config]bool{}
	for _, source := range sources {
		config, err := kvevents.ParseConfig(source.Config.KVEventsConfig)
		if err != nil {
			return err
		}
		if taken[config] {
			return errors.New("kv-events-config: events do not name their model, so a router would mix these models' caches up; serve each on its own")
		}
		taken[config] = config.Enabled
	}
	return nil
}

// openEvents returns nil for a model that publishes no events.
func (e *Engine) openEvents(config ModelConfig) (*kvevents.Publisher, error) {
	parsed, err := kvevents.ParseConfig(config.KVEventsConfig)
	if err != nil || !parsed.Enabled {
		return nil, err
	}
	return kvevents.Open(parsed, logqueue.Wrap(e.logger))
}
