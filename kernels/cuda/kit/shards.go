//go:build cuda

package main

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// teamTests matches the tests of package cuda that have several shards.
const teamTests = "Team"

// testShardsOnOneCard needs no NCCL.
func (k *kit) testShardsOnOneCard(ctx context.Context) error {
	return k.testShards(ctx, "1", "/one_card", k.size.shards)
}

func (k *kit) testShardsOnCards(ctx context.Context) error {
	sizes, err := k.shardsWithCards()
	if err != nil {
		return err
	}
	return k.testShards(ctx, "0", "/NCCL", sizes)
}

func (k *kit) testShards(ctx context.Context, shared, mode string, sizes []int) error {
	list := strings.Fields(strings.Trim(fmt.Sprint(sizes), "[]"))
	env := []string{"env", "STOIC_TEST_SHARED_CARD=" + shared, "STOIC_TEST_TEAMS=" + strings.Join(list, ",")}
	if _, err := k.test(ctx, teamTests+mode+k.size.teamShapes, append(env, k.packed("cuda.test"))...); err != nil {
		return err
	}
	pattern := fmt.Sprintf("TestShardsAnswerAsOneDevice/%s/^(%s)$", k.size.shardedModels, strings.Join(list, "|"))
	_, err := k.test(ctx, pattern, append(env, k.packed("engine.test"))...)
	return err
}

// shardsWithCards returns the numbers of shards that can each have a card.
func (k *kit) shardsWithCards() (sizes []int, err error) {
	for _, shards := range k.size.shards {
		if shards <= k.cards {
			sizes = append(sizes, shards)
		}
	}
	if sizes == nil {
		return nil, skipped("needs several cards")
	}
	return sizes, nil
}

// measureShards serves one model on one card and then on more, whose replies must be the same.
func (k *kit) measureShards(ctx context.Context) error {
	sizes, err := k.shardsWithCards()
	if err != nil {
		return err
	}
	dir, err := k.size.model.folder(k.scratch)
	if err != nil {
		return err
	}
	var onOne []exchange
	for _, cards := range append([]int{1}, sizes...) {
		k.say("--tensor-parallel-size %d, with dummy bfloat16 weights of %+v; shares are of one card's peak", cards, k.size.model)
		args := []string{"--model", dir, "--load-format", "dummy", "--tensor-parallel-size", strconv.Itoa(cards)}
		err := k.measureModel(ctx, args, weights{decodeBytes: 2 * k.size.model.decodeWeights()}, func(ctx context.Context, s *server) error {
			clients, began := k.size.clients[0], time.Now()
			witnesses, err := k.crowd(ctx, s, clients, request{MaxTokens: k.size.tokensOut, Temperature: 1})
			if err != nil {
				return err
			}
			k.say("%d clients, %d in and %d out, captures included: %s output tokens/s", clients, k.size.tokensIn, k.size.tokensOut,
				k.figure("%.0f", float64(clients*k.size.tokensOut)/time.Since(began).Seconds()))
			if cards == 1 {
				onOne = witnesses
				return s.repeatAlone(ctx, witnesses[0])
			}
			if !reflect.DeepEqual(witnesses, onOne) {
				return fmt.Errorf("replies on %d cards differ from those on one", cards)
			}
			k.say("%d of those replies have the same tokens and logprobs as on one card, bit for bit", len(witnesses))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
