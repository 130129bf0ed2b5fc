// Hub is a mock of the repository github.com/o/r, for the real gh to reach through http_unix_socket.
// Its shapes follow GitHub's documents, and have not been compared with GitHub itself.
//
// It runs in a test's folder, listens on hub.sock there, and keeps its data in the files
// that testdata/gh describes. It reads three more:
//
//	runs/RUN    has the event that started a run
//	down        has a part of a path; requests for that get a 502
//	no-checks   if it exists, the token may not read checks
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
)

func main() {
	const repository = "api.github.com/repos/o/r/"
	routes := http.NewServeMux()
	routes.HandleFunc("POST api.github.com/graphql", serveGraphQL)
	routes.HandleFunc("GET "+repository+"pulls/{n}/comments", serveInlineComments)
	routes.HandleFunc("GET "+repository+"collaborators/{who}/permission", func(w http.ResponseWriter, r *http.Request) {
		replyWithFile(w, "permission", "access/"+r.PathValue("who"))
	})
	routes.HandleFunc("GET "+repository+"actions/runs/{run}", func(w http.ResponseWriter, r *http.Request) {
		replyWithFile(w, "event", "runs/"+r.PathValue("run"))
	})
	routes.HandleFunc("GET "+repository+"actions/jobs/{job}/logs", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		http.ServeFile(w, r, "logs/"+r.PathValue("job"))
	})

	listener, err := net.Listen("unix", "hub.sock")
	if err != nil {
		log.Fatal(err)
	}
	var oneAtATime sync.Mutex
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		switch down := read("down"); {
		case r.Header.Get("Authorization") != "token dummy":
			reply(w, http.StatusUnauthorized, object{"message": "Bad credentials"})
		case down != "" && strings.Contains(r.URL.Path, down):
			reply(w, http.StatusBadGateway, object{"message": "Server Error"})
		default:
			routes.ServeHTTP(w, r)
		}
	})))
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSuffix(string(data), "\n")
}

// readObjects reads a file that has a JSON object on each line.
func readObjects(path string) []object {
	all := []object{}
	for lines := json.NewDecoder(strings.NewReader(read(path))); lines.More(); {
		var o object
		if err := lines.Decode(&o); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		all = append(all, o)
	}
	return all
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	data, _ := json.Marshal(value) // With a newline at its end, gh would not join pages properly.
	w.Write(data)
}

func replyWithFile(w http.ResponseWriter, key, path string) {
	if value := read(path); value != "" {
		reply(w, http.StatusOK, object{key: value})
	} else {
		reply(w, http.StatusNotFound, object{"message": "Not Found"})
	}
}

func serveInlineComments(w http.ResponseWriter, r *http.Request) {
	all := readObjects("prs/" + r.PathValue("n") + "/inline")
	page, _ := strconv.Atoi(r.FormValue("page"))
	page = max(page, 1)
	if page*pageSize < len(all) {
		w.Header().Set("Link", fmt.Sprintf(`<https://api.github.com%s?page=%d>; rel="next"`, r.URL.Path, page+1))
	}
	reply(w, http.StatusOK, all[(page-1)*pageSize:min(page*pageSize, len(all))])
}

func serveGraphQL(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Query     string
		Variables object
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		reply(w, http.StatusBadRequest, object{"message": err.Error()})
		return
	}
	repository := object{
		"id":               "R_1",
		"name":             "r",
		"owner":            object{"login": "o"},
		"viewerPermission": "ADMIN",
		"defaultBranchRef": object{"name": "main"},
		"pullRequest":      func(args object) any { return pull(args["number"]) },
		"pullRequests":     listPulls,
	}
	root := object{
		"repository":        repository,
		"viewer":            object{"login": "o"},
		"node":              func(args object) any { return pull(args["id"]) },
		"createPullRequest": func(args object) any { return save(args, len(pulls())+1, "OPEN") },
		"updatePullRequest": func(args object) any { return save(args, nil, nil) },
		"closePullRequest":  func(args object) any { return save(args, nil, "CLOSED") },
	}
	reply(w, http.StatusOK, execute(root, request.Query, request.Variables))
}

// pulls gives the newest first.
func pulls() (all []object) {
	entries, _ := os.ReadDir("prs")
	for n := len(entries); n > 0; n-- {
		all = append(all, pull(n))
	}
	return all
}

func listPulls(args object) any {
	states, _ := args["states"].([]any)
	return connection(slices.DeleteFunc(pulls(), func(p object) bool {
		isOtherBranch := args["headRefName"] != nil && args["headRefName"] != p["headRefName"]
		return isOtherBranch || states != nil && !slices.Contains(states, p["state"])
	}))(args)
}

// pull takes a pull request's number, which is its id too.
func pull(id any) object {
	n, _ := strconv.Atoi(fmt.Sprint(id))
	dir := fmt.Sprint("prs/", n, "/")
	tip, _ := exec.Command("git", "-C", "remote.git", "rev-parse", "-q", "--verify", read(dir+"head")).Output()

	checks := readObjects(dir + "checks")
	for _, check := range checks {
		check["__typename"] = "CheckRun"
	}
	commit := object{"statusCheckRollup": object{"contexts": connection(checks)}}
	if _, err := os.Stat("no-checks"); err == nil {
		commit["statusCheckRollup"] = errors.New("resource not accessible by personal access token")
	}
	return object{
		"id":                  strconv.Itoa(n),
		"number":              n,
		"url":                 fmt.Sprint("https://github.com/o/r/pull/", n),
		"state":               read(dir + "state"),
		"title":               read(dir + "title"),
		"body":                read(dir + "body"),
		"baseRefName":         read(dir + "base"),
		"headRefName":         read(dir + "head"),
		"headRefOid":          strings.TrimSpace(string(tip)),
		"headRepositoryOwner": object{"login": "o"},
		"comments":            connection(readObjects(dir + "comments")),
		"reviews":             connection(readObjects(dir + "reviews")),
		"commits":             object{"nodes": []object{{"commit": commit}}},
	}
}

// save writes a mutation's input to the files. The id of a new pull request, and a new state, may be nil.
func save(args object, id, state any) any {
	input := args["input"].(object)
	if id == nil {
		id = input["pullRequestId"]
	}
	dir := fmt.Sprint("prs/", id, "/")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	files := object{
		"state": state,
		"title": input["title"],
		"body":  input["body"],
		"base":  input["baseRefName"],
		"head":  input["headRefName"],
	}
	for name, value := range files {
		if value == nil {
			continue
		}
		if err := os.WriteFile(dir+name, fmt.Appendln(nil, value), 0o644); err != nil {
			return err
		}
	}
	return object{"pullRequest": pull(id)}
}
