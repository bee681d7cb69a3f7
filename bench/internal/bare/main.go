// Bare is a net/http server that copies each POST to every open GET as a
// Server-Sent Event, and stores nothing. Its argument is the address to listen on.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
)

type hub struct {
	mu        sync.Mutex
	listeners map[chan []byte]struct{}
}

func (h *hub) send(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	event := fmt.Appendf(nil, "data: %s\n\n", body)
	h.mu.Lock()
	defer h.mu.Unlock()
	for listener := range h.listeners {
		select {
		case listener <- event:
		default: // too slow, or gone
		}
	}
}

func (h *hub) listen(w http.ResponseWriter, r *http.Request) {
	events := make(chan []byte, 8)
	events <- []byte("event: ready\ndata: {}\n\n")
	h.mu.Lock()
	h.listeners[events] = struct{}{}
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		delete(h.listeners, events)
		h.mu.Unlock()
	}()
	w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(w)
	for {
		select {
		case <-r.Context().Done():
			return
		case event := <-events:
			if _, err := w.Write(event); err != nil || control.Flush() != nil {
				return
			}
		}
	}
}

func main() {
	h := &hub{listeners: map[chan []byte]struct{}{}}
	http.HandleFunc("POST /", h.send)
	http.HandleFunc("GET /", h.listen)
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
