package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// maxName bounds what every list of models, and every error for an unknown one, repeats.
const maxName = 256

func (a api) loadAdapter(x *transport.Exchange) error {
	var name, path, baseName string
	var inPlace bool
	err := fields.Read(x, func(body fields.Object) {
		name, path, baseName, inPlace = body.Text("lora_name"), body.Text("lora_path"), body.Text("model"), body.Flag("load_inplace", false)
	})
	if err := cmp.Or(err, required("lora_name", name), required("lora_path", path)); err != nil {
		return err
	}
	if len(name) > maxName {
		return transport.BadRequest("lora_name", "lora_name has %d bytes; the limit is %d", len(name), maxName)
	}
	if a.changing.Acquire(x.Watch(), 1) != nil {
		return context.Cause(x.Watch())
	}
	defer a.changing.Release(1)

	taken, _ := a.models.Find(name)
	if taken != nil && taken.Base != nil {
		baseName = cmp.Or(baseName, taken.Base.Name())
	}
	base, err := a.models.Pick(x, baseName)
	switch {
	case err != nil:
		return err
	case taken == nil:
	case taken.Base != base:
		return transport.BadRequest("lora_name", "the name %q is another model's; choose a new one", name)
	case !inPlace:
		return transport.BadRequest("lora_name", "the adapter %q is loaded already; set load_inplace to replace it", name)
	default:
		if err := taken.UpdateWeights(x.Watch(), path); err != nil {
			return loadError(x, "lora_path", err)
		}
		return succeed(x, taken, "the adapter %s has been replaced", name)
	}
	adapter, err := base.LoadAdapter(x.Watch(), name, path)
	if err != nil {
		return loadError(x, "lora_path", err)
	}
	return succeed(x, a.models.AddAdapter(base, adapter, name), "the adapter %s has been loaded", name)
}

func (a api) unloadAdapter(x *transport.Exchange) error {
	var name string
	err := fields.Read(x, func(body fields.Object) { name = body.Text("lora_name") })
	if err := cmp.Or(err, required("lora_name", name)); err != nil {
		return err
	}
	if a.changing.Acquire(x.Watch(), 1) != nil {
		return context.Cause(x.Watch())
	}
	defer a.changing.Release(1)

	m, err := a.models.Find(name)
	if err != nil {
		return err
	}
	if m.Base == nil {
		return transport.BadRequest("lora_name", "%q is a model, and not an adapter", name)
	}
	a.models.Unload(m)
	return x.SendValue(wireResult{Success: true, Message: fmt.Sprintf("the adapter %s has been unloaded", name)})
}
