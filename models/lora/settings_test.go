package lora

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "model.layers.10.self_attn.q_proj"

// The expected values are those of PEFT's get_pattern_key.
func TestKeysMatchAsInPEFT(t *testing.T) {
	for key, want := range map[string]bool{
		"q_proj": true, "proj": false, "self_attn": false, module: true, "^" + module: true, "^layers.10.self_attn.q_proj": false,
		"0.self_attn.q_proj": false, "k_proj|q_proj": true, `(?P<n>\d+)\.self_attn\..*`: true, `\d{,2}.self_attn.q_proj`: true,
		`(?<!mlp\.)q_proj`: true, `q_proj\Z`: true, "Q_PROJ": false,
	} {
		data, err := json.Marshal(map[string]any{"peft_type": "LORA", "alpha_pattern": map[string]int{key: 1}})
		require.NoError(t, err)
		s, err := parseSettings("config", data)
		require.NoError(t, err)
		assert.Equal(t, want, s.scale(module, 1) == 1, key)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(`{"peft_type": "LORA", "r": 2, "rank_pattern": {"q_proj": 4}, "alpha_pattern": {".*": 0.5}, "use_rslora": true}`)
	f.Add(`{"peft_type": "LORA", "target_modules": ".*proj", "exclude_modules": ["a"], "layers_to_transform": [1], "x": {}}`)
	f.Fuzz(func(t *testing.T, data string) {
		s, err := parseSettings("config", []byte(data))
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "config: "), err)
			return
		}
		s.targets.omits(module, 10)
		scale := float64(s.scale(module, 1))
		require.False(t, math.IsNaN(scale) || math.IsInf(scale, 0))
	})
}
