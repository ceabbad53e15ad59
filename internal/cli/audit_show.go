package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/visible"
)

// byteOrderMark is what some editors write at the start of a UTF-8 file.
const byteOrderMark = "\uFEFF"

// A shownRecord is one result of audit show.
type shownRecord struct {
	Record json.RawMessage `json:"record"`
	Params json.RawMessage `json:"params,omitempty"`
	Result json.RawMessage `json:"result,omitempty"` // or the error
}

func newAuditShowCommand(e *commandEnv) *cobra.Command {
	cmd := &cobra.Command{
		Use: "show ID [DATA-DIR | FILE]", Short: "Show one record, with its captured params and result", Args: cobra.RangeArgs(1, 2),
		Long: "Show the record with this id, or the records with this trace ID. With --identity, also decrypt the params and\n" +
			"the result that capture: full stored.",
		Example: "  mcp-guardian audit show 4bf92f3577b34da6a3ce929d0e0e4736 --identity investigator.key",
	}
	identityPath := cmd.Flags().String("identity", "", "decrypt captured bodies with the age private key in this `file`")
	replyPath := cmd.Flags().String("reply", "", "check that this `file` holds the JSON-RPC response that the client got; needs the key")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		paths, err := e.resolveAuditPaths(args[1:])
		if err != nil {
			return err
		}
		identities, err := readIdentities(*identityPath)
		if err != nil {
			return err
		}
		records, err := e.findRecords(args[0], paths[0])
		if err != nil {
			return err
		}
		var captureErrors []error
		for _, r := range records {
			shown, err := e.readCaptures(r, paths[0], identities)
			captureErrors = append(captureErrors, err)
			if err := e.printShownRecord(shown); err != nil {
				return err
			}
		}
		if err := errors.Join(captureErrors...); err != nil || *replyPath == "" {
			return err
		}
		return e.checkReplyFile(records, paths[0], *replyPath)
	}
	return cmd
}

// findRecords returns the records in path whose id or trace ID is id, and an error if there is none.
func (e *commandEnv) findRecords(id, path string) (records []*audit.Record, err error) {
	filter := query.Filter{IDs: []string{strings.ToLower(strings.TrimSpace(id))}}
	if byTrace, err := query.ParseFilter(map[string][]string{"trace": {id}}, filter.Since); err == nil {
		filter = byTrace
	}
	progress := e.newProgressLine("Searching")
	defer progress.eraseLine()
	for r, err := range (&query.Searcher{Filter: filter, Progress: progress.updateProgress}).SearchRecords(path) {
		if _, isLineError := errors.AsType[*query.LineError](err); err != nil && !isLineError {
			return nil, err
		} else if err == nil {
			records = append(records, r)
		}
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("no record in %s has the id or trace ID %q", path, id)
	}
	return records, nil
}

func readIdentities(path string) ([]age.Identity, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	identities, err := age.ParseIdentities(bytes.NewReader(bytes.TrimPrefix(data, []byte(byteOrderMark))))
	if err != nil {
		return nil, fmt.Errorf("%s is not an age identity file, as age-keygen writes it: %w", path, err)
	}
	return identities, nil
}

// readCaptures returns r with the bodies that identities decrypt from the log at path, also after an error.
func (e *commandEnv) readCaptures(r *audit.Record, path string, identities []age.Identity) (shownRecord, error) {
	shown, hasCaptures := shownRecord{Record: r.Line}, r.ParamsCapture+r.ResultCapture != ""
	switch {
	case hasCaptures && identities == nil:
		fmt.Fprintln(e.stderr, "This call has captured bodies. To decrypt them, add --identity.")
		return shown, nil
	case !hasCaptures && identities != nil:
		fmt.Fprintln(e.stderr, "This record has no captured bodies, which only forwarded calls under capture: full have.")
		return shown, nil
	case hasCaptures && !store.IsDir(path):
		return shown, fmt.Errorf("%s holds no capture files; name the data-dir instead", path)
	}
	readPart := func(part capture.BodyPart, reference string, body *json.RawMessage) (err error) {
		if reference == "" {
			return nil
		}
		if *body, err = capture.Read(store.ResolveLogDir(path), r.ID, part, reference, identities); err != nil {
			return fmt.Errorf("the %s of record %d cannot be decrypted: %w", part, r.Seq, err)
		}
		return nil
	}
	err := errors.Join(readPart(capture.Params, r.ParamsCapture, &shown.Params), readPart(capture.Result, r.ResultCapture, &shown.Result))
	return shown, err
}

// printShownRecord prints shown as one line with --json, and otherwise indented.
func (e *commandEnv) printShownRecord(shown shownRecord) error {
	if e.json {
		return printEscapedJSON(e.stdout, shown)
	}
	var compact, indented bytes.Buffer
	if err := errors.Join(printEscapedJSON(&compact, shown), json.Indent(&indented, compact.Bytes(), "", "  ")); err != nil {
		return err
	}
	_, err := indented.WriteTo(e.stdout)
	return err
}

// printEscapedJSON is printJSON for a result that holds callers' text: it also escapes invisible characters.
func printEscapedJSON[T any](w io.Writer, result T) error {
	var line bytes.Buffer
	if err := printJSON(&line, result); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "%s\n", visible.EscapeJSON(bytes.TrimSpace(line.Bytes())))
	return err
}

// checkReplyFile compares the response at replyPath with the replyDigest of records, and returns errFinding unless one
// matches.
func (e *commandEnv) checkReplyFile(records []*audit.Record, logPath, replyPath string) error {
	if !slices.ContainsFunc(records, func(r *audit.Record) bool { return r.ReplyDigest != "" }) {
		return errors.New("the record has no replyDigest to compare --reply with")
	}
	keys, err := e.loadAuditKeys(logPath)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(replyPath)
	if err != nil {
		return err
	}
	response, err := rawjson.Parse(bytes.TrimPrefix(data, []byte(byteOrderMark)), rawjson.Limits{})
	reply := response.Get("result")
	if !reply.Exists() {
		reply = response.Get("error")
	}
	if err != nil || !reply.Exists() {
		return fmt.Errorf("%s is not a JSON-RPC response with a result or an error", replyPath)
	}
	for _, hasher := range audit.NewHashers(keys) {
		for _, r := range records {
			if hasher.DigestReply(r.ID, reply) == r.ReplyDigest {
				fmt.Fprintf(e.stderr, "%s is the reply of record %d.\n", replyPath, r.Seq)
				return nil
			}
		}
	}
	fmt.Fprintf(e.stderr, "%s does not match the replyDigest, which covers the exact bytes of the result.\n", replyPath)
	return errFinding
}
