package httpapi

import (
	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

type subscribeInput[Settings any] struct {
	Replace bool `query:"replace" doc:"If its selector differs, recreate it empty, and delete another subscription that has its alias. Either is refused with in_use while that has a consumer or a lease."`
	Body    anySettings[Settings]
}

type aliasInput struct {
	Alias string `query:"alias" required:"true" minLength:"1" example:"billing/audit" doc:"The subscription's alias."`
}

// list is a list that has no pages.
type list[T any] struct {
	Items []T `json:"items" doc:"All of them."`
}

// putSubscription lets a caller who may consume a topic, and so can see all that is sent to it, have
// a subscription of its own for as long as its connection is attached.
func (k pathKind[Settings, Shown]) putSubscription(c *call, in *subscribeInput[Settings]) (*upserted[Shown], error) {
	change, err := k.change(c, c.path, in.Body)
	if err != nil {
		return nil, err
	}
	manages, err := k.may(c, auth.Manage, c.path)
	if err != nil {
		return nil, err
	}
	if !manages && (change.AutoDelete == nil || !*change.AutoDelete || change.Attachment.Connection == 0) {
		return nil, core.At("without auto_delete and connection", c.caller.Lacks("manage:"+string(c.path)))
	}
	if change.Replace, change.OnlyOwn = in.Replace, !manages; in.Replace && change.Alias != nil {
		if change.Displaces, err = k.displaced(c, *change.Alias); err != nil {
			return nil, err
		}
	}
	return k.apply(c, change)
}

// displaced returns the subscriptions that have an alias, and that the caller may delete.
func (a *api) displaced(c *call, alias string) (paths []core.Path, err error) {
	found, err := a.Store.Catalog.Aliased(c.ctx(), alias)
	for i := 0; err == nil && i < len(found); i++ {
		var allowed bool
		if allowed, err = a.may(c, auth.Manage, found[i].Path); !allowed && err == nil {
			allowed, err = a.ownsSubscription(c, found[i].Path)
		}
		if allowed {
			paths = append(paths, found[i].Path)
		}
	}
	return paths, err
}

func (k pathKind[_, Shown]) find(c *call, in *aliasInput) (*body[list[Shown]], error) {
	found, err := k.Store.Catalog.Aliased(c.ctx(), in.Alias)
	var visible list[Shown]
	for i := 0; err == nil && i < len(found); i++ {
		// Its settings may hold a plugin's secrets, which consume alone does not open.
		var allowed bool
		if allowed, err = k.may(c, auth.Browse, found[i].Path); !allowed && err == nil {
			allowed, err = k.may(c, auth.Manage, found[i].Path)
		}
		if allowed {
			visible.Items = append(visible.Items, k.show(found[i]))
		}
	}
	return &body[list[Shown]]{visible}, err
}
