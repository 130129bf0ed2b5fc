package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// A script has no server, and only the real curl shows that the request is well formed.
func TestAWebhookIsPosted(t *testing.T) {
	t.Parallel()
	requests := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- fmt.Sprintf("%s %s %s", r.Method, r.URL, body)
	}))
	defer server.Close()

	s := newScene(t)
	s.write("ralph.toml", "[monitoring.notifications]\non_complete = 'webhook:"+server.URL+"/secret'\n")
	s.sh(`need curl command -v curl; agent 'echo "$DONE"'; exits 0 ralph -agent fake`)
	if len(requests) != 1 {
		t.Fatalf("%d requests, not 1", len(requests))
	}
	if got := <-requests; !strings.HasPrefix(got, `POST /secret {"event":"complete","iteration":1,`) {
		t.Errorf("got %s", got)
	}
}
