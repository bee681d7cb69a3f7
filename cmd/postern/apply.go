package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/settingsfile"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

type applyCommand struct {
	File   string `short:"f" required:"" help:"The settings file, as YAML or JSON; or - for standard input."`
	DryRun bool   `help:"Check the file and print the changes, but make none."`
	Prune  bool   `env:"-" help:"Delete what the file does not name."`
	Force  bool   `env:"-" help:"Prune even what has messages."`
	client
}

// act is a core.Act whose values keep their spelling.
type act struct {
	Action string                     `json:"action"`
	Path   string                     `json:"path"`
	Detail map[string]json.RawMessage `json:"detail"`
}

func (c *applyCommand) Run(ctx context.Context, parsed *kong.Context) error {
	notifyOfVariables(parsed)
	data, err := c.read(ctx)
	if err != nil {
		return err
	}
	file, err := settingsfile.Read(data, os.Getenv)
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	request, err := c.withModules(ctx, file)
	if err != nil {
		return err
	}
	var response json.RawMessage
	query := url.Values{"dry_run": {strconv.FormatBool(c.DryRun)}, "prune": {strconv.FormatBool(c.Prune)}, "force": {strconv.FormatBool(c.Force)}}
	err = c.conn.Call(ctx, http.MethodPut, "settings", query, request, &response)
	if problem, ok := errors.AsType[*postern.Error](err); ok && problem.Pointer != nil {
		text := file.Conceal(problem.Detail)
		if file.Expanded(*problem.Pointer) && strings.Contains(text, ", not ") {
			text += "; a variable always gives a string"
		}
		return c.errorAt(file, *problem.Pointer, errors.New(text))
	} else if err != nil {
		return err
	}
	var result struct {
		Changes []act
		Unnamed int
	}
	if err := json.Unmarshal(response, &result); err != nil {
		return err
	}
	for _, change := range result.Changes {
		if err := c.printChange(change, file); err != nil {
			return err
		}
	}
	if result.Unnamed > 0 {
		notify("the gateway has %d more that the file does not name; --prune --dry-run lists them", result.Unnamed)
	}
	if !c.JSON {
		_, err = fmt.Println(c.summary(result.Changes))
	}
	return err
}

func (c *applyCommand) read(ctx context.Context) ([]byte, error) {
	if c.File == "-" {
		return io.ReadAll(standardInput(ctx))
	}
	return os.ReadFile(c.File)
}

func (c *applyCommand) errorAt(file *settingsfile.File, pointer string, err error) error {
	if line := file.Line(pointer); line > 0 {
		return fmt.Errorf("%s: line %d: %w", c.File, line, err)
	}
	return fmt.Errorf("%s: %w", c.File, err)
}

// withModules puts each plugin's digest in place of its file, and the module too unless the
// gateway has it. Whatever has the wrong shape is left for the gateway to explain.
func (c *applyCommand) withModules(ctx context.Context, file *settingsfile.File) (any, error) {
	var whole map[string]json.RawMessage
	var plugins map[string]map[string]any
	if shaped := json.Unmarshal(file.JSON, &whole) == nil && json.Unmarshal(whole["plugins"], &plugins) == nil; !shaped {
		return json.RawMessage(file.JSON), nil
	}
	for name, entry := range plugins {
		path, named := entry["file"].(string)
		if !named || core.CheckName(name) != nil {
			continue
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(c.File), path)
		}
		module, err := os.ReadFile(path)
		if err != nil {
			return nil, c.errorAt(file, "/plugins/"+name+"/file", err)
		}
		var stored core.Plugin
		if err := c.conn.Call(ctx, http.MethodGet, "plugins/"+name, nil, nil, &stored); err != nil && postern.CodeOf(err) != api.CodeNotFound {
			return nil, err
		}
		delete(entry, "file")
		if digest := fmt.Sprintf("%x", sha256.Sum256(module)); digest != stored.SHA256 || entry["sha256"] != nil {
			entry["module"] = module
		} else {
			entry["sha256"] = digest
		}
	}
	var err error
	whole["plugins"], err = json.Marshal(plugins)
	return whole, err
}

var signs = map[string]string{"create": "+", "update": "~", "delete": "-"}

func (c *applyCommand) printChange(change act, file *settingsfile.File) error {
	for name := range change.Detail {
		if file.Expanded("/" + change.Path + "/" + name) { // its old value is as secret as its new one
			change.Detail[name] = json.RawMessage(strconv.Quote(core.Changed))
		}
	}
	if c.JSON {
		return printJSON(change)
	}
	text := signs[change.Action] + " " + printable(change.Path) + "\n"
	for _, line := range change.lines() {
		text += "    " + printable(line) + "\n"
	}
	_, err := fmt.Print(text)
	return err
}

// lines has one for each part of the detail.
func (a act) lines() (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(a.Detail)) {
		var values struct{ From, To json.RawMessage }
		_ = json.Unmarshal(a.Detail[name], &values) // what is no object is shown as it is
		switch {
		case string(a.Detail[name]) == strconv.Quote(core.Changed):
			lines = append(lines, name+": (not shown)")
		case values.To == nil:
			lines = append(lines, fmt.Sprintf("%s: %s", name, a.Detail[name]))
		case a.Action == "create":
			lines = append(lines, fmt.Sprintf("%s: %s", name, values.To))
		default:
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", name, values.From, values.To))
		}
	}
	return lines
}

func (c *applyCommand) summary(changes []act) string {
	counts := map[string]int{}
	for _, change := range changes {
		counts[change.Action]++
	}
	format := "Created %d, updated %d and deleted %d."
	if len(changes) == 0 {
		return "No changes."
	} else if c.DryRun {
		format = "Would create %d, update %d and delete %d."
	}
	return fmt.Sprintf(format, counts["create"], counts["update"], counts["delete"])
}
