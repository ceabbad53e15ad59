# METADATA
# title: Office hours
# description: The tools stay listed at night, because the denial depends on the time.
package guardian.rules.office_hours

deny contains "Production is open from Monday to Friday, 9:00 to 18:00 in Berlin" if {
	input.server == "production"
	input.method == "tools/call"
	not "on-call" in input.user.roles
	not is_open
}

is_open if {
	now := [time.now_ns(), "Europe/Berlin"]
	not time.weekday(now) in {"Saturday", "Sunday"}
	[hour, _, _] := time.clock(now)
	hour >= 9
	hour < 18
}
