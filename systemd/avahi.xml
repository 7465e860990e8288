<?xml version="1.0" standalone="no"?>
<!DOCTYPE service-group SYSTEM "avahi-service.dtd">
<!-- The port is that of `listen` in /etc/robotd/robotd.toml. -->
<service-group>
  <name replace-wildcards="yes">robotd on %h</name>
  <service>
    <type>_robotd._tcp</type>
    <port>8900</port>
  </service>
</service-group>
