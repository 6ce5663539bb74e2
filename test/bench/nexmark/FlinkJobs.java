import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Phaser;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/**
 * Runs a job for each line of its input, and answers with the job's milliseconds. A line has these
 * fields, between tabs: settings, the sink, a path for it, statements to run first, and a SELECT.
 */
public class FlinkJobs {
    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null; ) {
                System.gc();
                System.out.println(run(line.split("\t")));
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static long run(String[] fields) throws Exception {
        Configuration settings = new Configuration();
        for (String setting : fields[0].split(";")) {
            String[] parts = setting.split("=", 2);
            settings.setString(parts[0], parts[1]);
        }
        StreamTableEnvironment tables = StreamTableEnvironment.create(
                StreamExecutionEnvironment.getExecutionEnvironment(settings),
                EnvironmentSettings.newInstance().withConfiguration(settings).build());
        tables.createTemporaryFunction("side_value", SideValue.class);
        tables.createTemporaryFunction("count_letter", CountLetter.class);
        tables.createTemporaryFunction("all_reading", AllReading.class);
        for (int i = 3; i < fields.length - 1; i++) {
            tables.executeSql(fields[i]);
        }
        Table query = tables.sqlQuery(fields[fields.length - 1]);
        if (fields[1].equals("result")) {
            Files.write(Path.of(fields[2]), finalRows(tables, query));
            return 0;
        }

        // With plain columns: a sink would otherwise take only one of a join's times.
        Schema.Builder columns = Schema.newBuilder();
        query.getResolvedSchema().getColumns().forEach(column -> columns.column(
                column.getName(), DataTypes.of(column.getDataType().getLogicalType().asSerializableString())));
        TableDescriptor.Builder sink = TableDescriptor.forConnector(fields[1]).schema(columns.build());
        if (fields[1].equals("filesystem")) {
            sink.option("path", fields[2]).format("csv");
        }
        TableResult job = query.executeInsert(sink.build());
        return job.getJobClient().get().getJobExecutionResult().get().getNetRuntime();
    }

    /** What is left when all of the query's changes are applied, as lines for COPY. */
    static List<String> finalRows(StreamTableEnvironment tables, Table query) throws Exception {
        Map<String, Integer> bag = new HashMap<>();
        try (var changes = tables.toChangelogStream(query).executeAndCollect()) {
            while (changes.hasNext()) {
                Row row = changes.next();
                StringJoiner line = new StringJoiner("\t");
                for (int i = 0; i < row.getArity(); i++) {
                    line.add(Objects.toString(row.getField(i), "\\N"));
                }
                boolean enters = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
                bag.merge(line.toString(), enters ? 1 : -1, Integer::sum);
            }
        }
        List<String> lines = new ArrayList<>();
        bag.forEach((line, copies) -> lines.addAll(Collections.nCopies(copies, line)));
        return lines;
    }

    /**
     * Holds a reader at its first row until the others have a file too. One that was quick enough
     * would take a second file, start again from the earliest time, and find those rows late.
     */
    public static class AllReading extends ScalarFunction {
        private static final Map<String, Phaser> READERS = new ConcurrentHashMap<>();
        private boolean started;

        public boolean eval(Integer readers) {
            if (!started) {
                String task = Thread.currentThread().getName().replaceAll("\\(\\d+/\\d+\\)", "");
                READERS.computeIfAbsent(task, name -> new Phaser(readers)).arriveAndAwaitAdvance();
                started = true;
            }
            return true;
        }

        @Override
        public boolean isDeterministic() {
            return false;
        }
    }

    /** Stands for a lookup join with all of its table cached, which Flink's files do not offer. */
    public static class SideValue extends ScalarFunction {
        private final Map<Long, String> values = new HashMap<>();

        @Override
        public void open(FunctionContext context) {
            for (long key = 0; key < 10_000; key++) {
                values.put(key, Long.toString(key));
            }
        }

        public String eval(Long key) {
            return values.get(key);
        }
    }

    public static class CountLetter extends ScalarFunction {
        public int eval(String text, String letter) {
            int count = 0;
            for (int i = 0; i < text.length(); i++) {
                count += text.charAt(i) == letter.charAt(0) ? 1 : 0;
            }
            return count;
        }
    }
}
