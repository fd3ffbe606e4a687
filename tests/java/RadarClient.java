import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.avro.Schema;
import org.apache.avro.SchemaValidationException;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.json.JSONArray;
import org.json.JSONObject;
import org.radarbase.config.ServerConfig;
import org.radarbase.data.AvroRecordData;
import org.radarbase.producer.AuthenticationException;
import org.radarbase.producer.rest.RestClient;
import org.radarbase.producer.rest.RestSender;
import org.radarbase.producer.rest.SchemaRetriever;
import org.radarbase.topic.AvroTopic;

/**
 * Uploads with radar-commons, the Android app's library. Takes the gateway and registry URLs,
 * reads a JSON array of uploads, and prints a JSON array with the outcome of each. Keys and
 * values come as Avro binary in base64.
 */
public class RadarClient {
    private static final int APP_TIMEOUT_SECONDS = 10;

    public static void main(String[] args) throws IOException, SchemaValidationException {
        var uploads = new JSONArray(new String(System.in.readAllBytes(), StandardCharsets.UTF_8));
        var outcomes = new JSONArray();
        for (Object upload : uploads) {
            outcomes.put(send(args[0], args[1], (JSONObject) upload));
        }
        System.out.println(outcomes);
        // Idle connections have threads that would keep the JVM alive for a minute.
        System.exit(0);
    }

    private static JSONObject send(String gatewayUrl, String registryUrl, JSONObject upload)
            throws IOException, SchemaValidationException {
        var topic = new AvroTopic<GenericRecord, GenericRecord>(
                upload.getString("topic"),
                new Schema.Parser().parse(upload.getString("key_schema")),
                new Schema.Parser().parse(upload.getString("value_schema")),
                GenericRecord.class,
                GenericRecord.class);
        GenericRecord key = parse(topic.getKeySchema(), upload.getString("key"));
        List<GenericRecord> values = new ArrayList<>();
        for (Object value : upload.getJSONArray("values")) {
            values.add(parse(topic.getValueSchema(), (String) value));
        }

        RestSender sender = new RestSender.Builder()
                .httpClient(RestClient.newClient()
                        .server(new ServerConfig(gatewayUrl))
                        .timeout(APP_TIMEOUT_SECONDS, TimeUnit.SECONDS)
                        .gzipCompression(upload.getBoolean("gzip"))
                        .build())
                .schemaRetriever(
                        new SchemaRetriever(new ServerConfig(registryUrl), APP_TIMEOUT_SECONDS))
                .addHeader("Authorization", "Bearer " + upload.getString("token"))
                .useBinaryContent(upload.getBoolean("binary"))
                .build();
        try {
            if (!sender.resetConnection()) {
                return outcome("disconnected", "The heartbeat failed");
            }
            var before = sender.getRequestProperties();
            sender.sender(topic).send(new AvroRecordData<>(topic, key, values));
            // After a 415 the library resends in an older format, and tells its caller nothing.
            return outcome(sender.getRequestProperties() == before ? "sent" : "downgraded", "");
        } catch (AuthenticationException refusal) {
            return outcome("unauthorized", refusal.toString());
        } catch (IOException failure) {
            return outcome("failed", failure + "; caused by " + failure.getCause());
        }
    }

    private static GenericRecord parse(Schema schema, String base64) throws IOException {
        var decoder = DecoderFactory.get().binaryDecoder(Base64.getDecoder().decode(base64), null);
        return new GenericDatumReader<GenericRecord>(schema).read(null, decoder);
    }

    private static JSONObject outcome(String status, String detail) {
        return new JSONObject().put("status", status).put("detail", detail);
    }
}
