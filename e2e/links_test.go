package e2e

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	codeSpan        = regexp.MustCompile("`[^`\n]*`")
	notInAnchors    = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestRelativeLinksResolve(t *testing.T) {
	t.Parallel()
	const servedPages = ":(top,exclude)internal/apidocs" // their links lead to a gateway's routes
	listing, err := exec.Command("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", ":/*.md", servedPages).Output()
	if err != nil {
		t.Fatal(err)
	}
	links := 0
	for page := range strings.SplitSeq(strings.TrimSuffix(string(listing), "\x00"), "\x00") {
		for _, link := range markdownLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
			target, err := url.Parse(link[1])
			if err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			links++
			file := page
			if target.Path != "" {
				file = filepath.Join(filepath.Dir(page), target.Path)
			}
			if _, err := os.Stat(file); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if target.Fragment != "" && !slices.Contains(anchors(prose(t, file)), target.Fragment) {
				t.Errorf("%s links to %s, and that page has no such heading", page, target)
			}
		}
	}
	if links == 0 {
		t.Error("found no links")
	}
}

// prose returns a Markdown file without its blocks of code.
func prose(t *testing.T, file string) string {
	t.Helper()
	markdown, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return fencedBlock.ReplaceAllString(string(markdown), "")
}

// anchors returns the names that GitHub gives to the headings.
func anchors(markdown string) []string {
	var names []string
	for _, heading := range markdownHeading.FindAllStringSubmatch(markdown, -1) {
		names = append(names, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}
